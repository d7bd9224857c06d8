//! The part of PJRT's C API that the host uses, and the one way to call it.
//!
//! tests/runtime/abi/test_layouts.py checks each struct's size and each function's place against the plugin's header.

use std::ffi::{c_int, c_void};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// An opaque object of the plugin's.
pub type Handle = *mut c_void;

/// The plugin's function table. The plugin stays loaded for good.
#[derive(Clone, Copy)]
pub struct Api(&'static Table);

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

/// A pointer and a length.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span<T>(pub *const T, pub usize);

/// How most of PJRT's structs begin.
#[repr(C)]
pub struct Headed<T> {
    struct_size: usize,
    extension_start: *const Extension,
    pub fields: T,
}

type Entry = unsafe extern "C" fn(*mut c_void) -> Handle;

#[repr(C)]
struct Table {
    header: Headed<()>,
    version: Headed<[c_int; 2]>,
    functions: [Option<Entry>; BufferToHostBuffer::PLACE + 1],
}

#[repr(C)]
struct Extension {
    struct_size: usize,
    r#type: c_int,
    next: *const Extension,
}

#[repr(C)]
struct FfiExtension {
    base: Extension,
    others: [Handle; 2],
    register_handler: Option<Entry>,
}

#[repr(C)]
struct GpuExtension {
    base: Extension,
    custom_call: Option<Entry>,
}

/// An option of a client. What it points to must outlive the call that gets it.
#[repr(C)]
pub struct NamedValue {
    name: Span<u8>,
    r#type: c_int,
    value: usize,
    count: usize,
}

/// Each row is `PJRT name @ place, size with the header: Rust name { fields }`.
macro_rules! functions {
    ($($c:ident @ $place:literal, $size:literal: $name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        // SAFETY: the fields are integers and pointers, and a test checks the row against the header.
        unsafe impl Function for $name { const PLACE: usize = $place; }
        const _: () = assert!(size_of::<Headed<$name>>() == $size);
    )*};
}

functions! {
    PJRT_Error_Destroy @ 0, 24: ErrorDestroy { error: Handle }
    PJRT_Error_Message @ 1, 40: ErrorMessage { error: Handle, message: Span<u8> }
    PJRT_Plugin_Initialize @ 3, 16: PluginInitialize {}
    PJRT_Event_Await @ 8, 24: EventAwait { event: Handle }
    PJRT_Client_Create @ 10, 88: ClientCreate { options: Span<Headed<NamedValue>>, key_value: [Handle; 4], client: Handle, try_get: [Handle; 2] }
    PJRT_Client_PlatformName @ 12, 40: ClientPlatformName { client: Handle, name: Span<u8> }
    PJRT_Client_AddressableDevices @ 16, 40: ClientDevices { client: Handle, devices: Span<Handle> }
    PJRT_Client_Compile @ 20, 56: ClientCompile { client: Handle, program: *const Headed<Program>, options: Span<u8>, executable: Handle }
    PJRT_Client_BufferFromHostBuffer @ 22, 120: BufferFromHostBuffer {
        client: Handle, data: *const u8, r#type: c_int, dims: Span<i64>, byte_strides: Span<i64>, semantics: c_int,
        device: Handle, memory: Handle, layout: Handle, done: Handle, buffer: Handle
    }
    PJRT_LoadedExecutable_Execute @ 55, 80: Execute {
        executable: Handle, options: *const Headed<ExecuteOptions>, arguments: *const *const Handle, device_count: usize,
        argument_count: usize, outputs: *const *mut Handle, done: *mut Handle, device: Handle
    }
    PJRT_Buffer_ToHostBuffer @ 70, 56: BufferToHostBuffer { buffer: Handle, layout: Handle, data: Span<u8>, done: Handle }
}

#[repr(C)]
pub struct Program {
    pub code: Span<u8>,
    pub format: Span<u8>,
}

/// All of its fields may be zero. The length leaves room for those that newer plugins add.
pub type ExecuteOptions = [usize; 32];

impl<T> Headed<T> {
    pub fn new(fields: T) -> Self {
        Self { struct_size: size_of::<Self>(), extension_start: std::ptr::null(), fields }
    }
}

impl NamedValue {
    pub fn list(name: &'static str, values: &[i64]) -> Headed<Self> {
        let value = values.as_ptr().expose_provenance();
        Headed::new(Self { name: name.as_bytes().into(), r#type: 2, value, count: values.len() })
    }

    pub fn flag(name: &'static str, value: bool) -> Headed<Self> {
        Headed::new(Self { name: name.as_bytes().into(), r#type: 4, value: value.into(), count: 1 })
    }
}

impl<T> From<&[T]> for Span<T> {
    fn from(slice: &[T]) -> Self {
        Self(slice.as_ptr(), slice.len())
    }
}

impl<T> Span<T> {
    /// # Safety
    /// The values must live for `'a`.
    pub unsafe fn get<'a>(self) -> &'a [T] {
        // SAFETY: the caller's promise.
        if self.1 == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, self.1) } }
    }
}

impl Api {
    pub fn load(plugin: &Path) -> Result<Self> {
        // SAFETY: the user named this plugin, and `GetPjrtApi` has this type in every one. The table's
        // size is checked before its functions are read.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(plugin)?));
            let get = library
                .get::<unsafe extern "C" fn() -> *const Table>("GetPjrtApi")
                .context("it is not a PJRT plugin")?;
            let table = get();
            ensure!(
                !table.is_null() && *table.cast::<usize>() >= size_of::<Table>(),
                "its PJRT API is too old"
            );
            let [major, minor] = (*table).version.fields;
            ensure!(major == 0, "it has PJRT API {major}.{minor}, and hlolink knows only 0.x");
            Ok(Self(&*table))
        }
    }

    /// Calls a function, and gives its arguments back with their outputs filled in.
    ///
    /// # Safety
    /// The arguments must be what the header asks for.
    pub unsafe fn call<F: Function>(self, arguments: F) -> Result<F> {
        let mut arguments = Headed::new(arguments);
        // SAFETY: the caller's promise.
        unsafe { self.invoke(self.0.functions[F::PLACE], &mut arguments) }
            .map(|()| arguments.fields)
    }

    /// # Safety
    /// `handler` must be an `XLA_FFI_Handler` that stays loaded.
    pub unsafe fn register_handler(self, name: &[u8], handler: *const c_void) -> Result<()> {
        const FFI: c_int = 5;
        /// Alone among the argument structs, it has no extension pointer.
        #[repr(C)]
        struct Arguments(usize, Span<u8>, *const c_void, Span<u8>, c_int);
        let ffi = self.extension::<FfiExtension>(FFI)?;
        let mut arguments =
            Arguments(size_of::<Arguments>(), name.into(), handler, b"Host"[..].into(), 0);
        // SAFETY: the caller's promise, and an extension of that type is an `FfiExtension`.
        unsafe { self.invoke((*ffi).register_handler, &mut arguments) }
    }

    /// # Safety
    /// `handler` must stay loaded, and be an `XLA_FFI_Handler` or else a legacy GPU one.
    pub unsafe fn register_on_gpu(
        self,
        name: &[u8],
        handler: *const c_void,
        is_typed: bool,
    ) -> Result<()> {
        const GPU_CUSTOM_CALL: c_int = 0;
        /// It ends with a handler for each stage, of which executing is the last.
        #[repr(C)]
        struct Arguments(usize, Span<u8>, c_int, [usize; 3], *const c_void);
        let gpu = self.extension::<GpuExtension>(GPU_CUSTOM_CALL)?;
        let mut arguments =
            Arguments(size_of::<Arguments>(), name.into(), is_typed.into(), [0; 3], handler);
        // SAFETY: the caller's promise, and an extension of that type is a `GpuExtension`.
        unsafe { self.invoke((*gpu).custom_call, &mut arguments) }
    }

    /// The extension of this type, which is at least as large as `T`.
    fn extension<T>(self, r#type: c_int) -> Result<*const T> {
        // The pointer itself is handed on, since a reference would cover only the `Extension`.
        let mut next = self.0.header.extension_start;
        // SAFETY: the extensions form a list that ends in null, and lives as long as the plugin.
        while let Some(extension) = unsafe { next.as_ref() } {
            if extension.r#type == r#type && extension.struct_size >= size_of::<T>() {
                return Ok(next.cast());
            }
            next = extension.next;
        }
        bail!("it cannot register custom calls")
    }

    /// # Safety
    /// `function` must be the plugin's, and `arguments` what the header asks for it.
    unsafe fn invoke<T>(self, function: Option<Entry>, arguments: &mut T) -> Result<()> {
        let function = function.context("the plugin lacks a function that hlolink needs")?;
        // SAFETY: the callers vouch for the arguments. The message is copied before its error is destroyed.
        unsafe {
            let error = function(std::ptr::from_mut(arguments).cast());
            if error.is_null() {
                return Ok(());
            }
            // These two return nothing, so they cannot go through `call`.
            let run = |place: usize, arguments: *mut c_void| {
                self.0.functions[place].map(|function| function(arguments))
            };
            let mut asked = Headed::new(ErrorMessage { error, ..Function::zeroed() });
            run(ErrorMessage::PLACE, (&raw mut asked).cast());
            let message = String::from_utf8_lossy(asked.fields.message.get()).into_owned();
            let mut destroyed = Headed::new(ErrorDestroy { error });
            run(ErrorDestroy::PLACE, (&raw mut destroyed).cast());
            bail!(message)
        }
    }
}
