//! The structs and codes of PJRT's C API that the host uses.
//!
//! A field has the name that it has in `pjrt_c_api.h`. tests/tools/test_pjrt_structs.py reads this
//! file, and compares each field and each code with the header that the CPU plugin's wheel ships.

use std::ffi::{c_int, c_void};

/// An opaque object of the plugin's.
pub type Handle = *mut c_void;

/// Any of the plugin's functions. Most give an error, or null.
pub type Entry = unsafe extern "C" fn(*mut c_void) -> Handle;

/// The arguments of one function, after their header.
///
/// # Safety
/// The type must match the function at `PLACE`, and all zeros must be a valid value of it.
pub unsafe trait Function: Sized {
    const PLACE: usize;

    fn zeroed() -> Self {
        // SAFETY: the trait's promise.
        unsafe { std::mem::zeroed() }
    }
}

/// `PJRT_Extension_Type_Gpu_Custom_Call`
pub const GPU_EXTENSION: c_int = 0;
/// `PJRT_Extension_Type_FFI`
pub const FFI_EXTENSION: c_int = 5;
/// `PJRT_NamedValue_kInt64List`
const LIST_VALUE: c_int = 2;
/// `PJRT_NamedValue_kBool`
const FLAG_VALUE: c_int = 4;
/// `PJRT_HostBufferSemantics_kImmutableOnlyDuringCall`
pub const COPY_DURING_CALL: c_int = 0;

/// How most of PJRT's structs begin.
#[repr(C)]
pub struct Headed<T> {
    pub struct_size: usize,
    pub extension_start: *const Extension,
    pub fields: T,
}

/// The start of `PJRT_Api`, after its header.
#[repr(C)]
pub struct Table {
    pub pjrt_api_version: Headed<Version>,
    pub functions: [Option<Entry>; BufferToHostBuffer::PLACE + 1],
}

/// `PJRT_Api_Version`, after its header.
#[repr(C)]
pub struct Version {
    pub major_version: c_int,
    pub minor_version: c_int,
}

/// `PJRT_Extension_Base`
#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub r#type: c_int,
    pub next: *const Extension,
}

/// `PJRT_NamedValue`, after its header. What it points to must outlive the call that gets it.
#[repr(C)]
pub struct NamedValue {
    name: *const u8,
    name_size: usize,
    r#type: c_int,
    /// It stands for the whole of a union.
    int64_value: i64,
    value_size: usize,
}

/// `PJRT_Program`, after its header.
#[repr(C)]
pub struct Program {
    pub code: *const u8,
    pub code_size: usize,
    pub format: *const u8,
    pub format_size: usize,
}

/// All of its fields may be zero. The length leaves room for those that newer plugins add.
pub type ExecuteOptions = [usize; 32];

/// Each row is `PJRT name @ place, size with the header: Rust name { fields after the header }`.
macro_rules! functions {
    ($($c:ident @ $place:literal, $size:literal: $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
        // SAFETY: the fields are integers and pointers, and a test checks the row against the header.
        unsafe impl Function for $name { const PLACE: usize = $place; }
        const _: () = assert!(size_of::<Headed<$name>>() == $size);
    )*};
}

functions! {
    PJRT_Error_Destroy @ 0, 24: ErrorDestroy {
        error: Handle,
    }
    PJRT_Error_Message @ 1, 40: ErrorMessage {
        error: Handle,
        message: *const u8,
        message_size: usize,
    }
    PJRT_Plugin_Initialize @ 3, 16: PluginInitialize {}
    PJRT_Event_Await @ 8, 24: EventAwait {
        event: Handle,
    }
    PJRT_Client_Create @ 10, 88: ClientCreate {
        create_options: *const Headed<NamedValue>,
        num_options: usize,
        kv_get_callback: Handle,
        kv_get_user_arg: Handle,
        kv_put_callback: Handle,
        kv_put_user_arg: Handle,
        client: Handle,
        kv_try_get_callback: Handle,
        kv_try_get_user_arg: Handle,
    }
    PJRT_Client_PlatformName @ 12, 40: ClientPlatformName {
        client: Handle,
        platform_name: *const u8,
        platform_name_size: usize,
    }
    PJRT_Client_AddressableDevices @ 16, 40: ClientDevices {
        client: Handle,
        addressable_devices: *const Handle,
        num_addressable_devices: usize,
    }
    PJRT_Client_Compile @ 20, 56: ClientCompile {
        client: Handle,
        program: *const Headed<Program>,
        compile_options: *const u8,
        compile_options_size: usize,
        executable: Handle,
    }
    PJRT_Client_BufferFromHostBuffer @ 22, 120: BufferFromHostBuffer {
        client: Handle,
        data: *const u8,
        r#type: c_int,
        dims: *const i64,
        num_dims: usize,
        byte_strides: *const i64,
        num_byte_strides: usize,
        host_buffer_semantics: c_int,
        device: Handle,
        memory: Handle,
        device_layout: Handle,
        done_with_host_buffer: Handle,
        buffer: Handle,
    }
    PJRT_LoadedExecutable_Execute @ 55, 80: Execute {
        executable: Handle,
        options: *const Headed<ExecuteOptions>,
        argument_lists: *const *const Handle,
        num_devices: usize,
        num_args: usize,
        output_lists: *const *mut Handle,
        device_complete_events: *mut Handle,
        execute_device: Handle,
    }
    PJRT_Buffer_ToHostBuffer @ 70, 56: BufferToHostBuffer {
        src: Handle,
        host_layout: Handle,
        dst: *mut u8,
        dst_size: usize,
        event: Handle,
    }
}

impl<T> Headed<T> {
    pub fn new(fields: T) -> Self {
        Self { struct_size: size_of::<Self>(), extension_start: std::ptr::null(), fields }
    }
}

impl NamedValue {
    pub fn list(name: &'static str, values: &[i64]) -> Headed<Self> {
        Self::new(name, LIST_VALUE, values.as_ptr().expose_provenance() as i64, values.len())
    }

    pub fn flag(name: &'static str, value: bool) -> Headed<Self> {
        Self::new(name, FLAG_VALUE, value.into(), 1)
    }

    fn new(name: &'static str, r#type: c_int, int64_value: i64, value_size: usize) -> Headed<Self> {
        let (name, name_size) = (name.as_ptr(), name.len());
        Headed::new(Self { name, name_size, r#type, int64_value, value_size })
    }
}
