//! Loads a PJRT plugin, and is the one way to call it.

use std::ffi::{c_int, c_void};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::structs::{
    Entry, ErrorDestroy, ErrorMessage, Extension, FFI_EXTENSION, Function, GPU_EXTENSION, Handle,
    Headed, Table, Version,
};

/// The plugin's function table. The plugin stays loaded for good.
#[derive(Clone, Copy)]
pub struct Api(&'static Headed<Table>);

// The next four follow `pjrt_c_api_ffi_extension.h` and `pjrt_c_api_gpu_extension.h`. The plugin's wheel
// lacks those, so no test compares them with a header.

#[repr(C)]
struct FfiExtension {
    base: Extension,
    others: [Handle; 2],
    register_handler: Option<Entry>,
}

#[repr(C)]
struct RegisterHandler {
    struct_size: usize,
    target_name: *const u8,
    target_name_size: usize,
    handler: *const c_void,
    platform_name: *const u8,
    platform_name_size: usize,
    traits: c_int,
}

#[repr(C)]
struct GpuExtension {
    base: Extension,
    custom_call: Option<Entry>,
}

#[repr(C)]
struct RegisterOnGpu {
    struct_size: usize,
    function_name: *const u8,
    function_name_size: usize,
    /// 1 for a typed handler, and 0 for a legacy one.
    api_version: c_int,
    /// For instantiating, preparing and initializing.
    earlier_handlers: [Handle; 3],
    handler_execute: *const c_void,
}

/// A list that the plugin gave, whose pointer may be null if it is empty.
///
/// # Safety
/// The values must live for `'a`.
pub unsafe fn list<'a, T>(first: *const T, length: usize) -> &'a [T] {
    if length == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, length) }
}

impl Api {
    pub fn load(plugin: &Path) -> Result<Self> {
        // SAFETY: the user named this plugin, and `GetPjrtApi` has this type in every one. The table's
        // size is checked before its functions are read.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(plugin)?));
            let get = library
                .get::<unsafe extern "C" fn() -> *const Headed<Table>>("GetPjrtApi")
                .context("it is not a PJRT plugin")?;
            let table = get();
            ensure!(
                !table.is_null() && *table.cast::<usize>() >= size_of::<Headed<Table>>(),
                "its PJRT API is too old"
            );
            let Version { major_version: major, minor_version: minor } =
                (*table).fields.pjrt_api_version.fields;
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
        unsafe { self.invoke(self.0.fields.functions[F::PLACE], &mut arguments) }
            .map(|()| arguments.fields)
    }

    /// # Safety
    /// `handler` must be an `XLA_FFI_Handler` that stays loaded.
    pub unsafe fn register_handler(self, name: &[u8], handler: *const c_void) -> Result<()> {
        const PLATFORM: &[u8] = b"Host";
        let ffi = self.extension::<FfiExtension>(FFI_EXTENSION)?;
        let mut arguments = RegisterHandler {
            struct_size: size_of::<RegisterHandler>(),
            target_name: name.as_ptr(),
            target_name_size: name.len(),
            handler,
            platform_name: PLATFORM.as_ptr(),
            platform_name_size: PLATFORM.len(),
            traits: 0,
        };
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
        let gpu = self.extension::<GpuExtension>(GPU_EXTENSION)?;
        let mut arguments = RegisterOnGpu {
            struct_size: size_of::<RegisterOnGpu>(),
            function_name: name.as_ptr(),
            function_name_size: name.len(),
            api_version: is_typed.into(),
            earlier_handlers: [std::ptr::null_mut(); 3],
            handler_execute: handler,
        };
        // SAFETY: the caller's promise, and an extension of that type is a `GpuExtension`.
        unsafe { self.invoke((*gpu).custom_call, &mut arguments) }
    }

    /// The extension of this type, which is at least as large as `T`.
    fn extension<T>(self, r#type: c_int) -> Result<*const T> {
        // The pointer itself is handed on, since a reference would cover only the `Extension`.
        let mut next = self.0.extension_start;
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
                self.0.fields.functions[place].map(|function| function(arguments))
            };
            let mut asked = Headed::new(ErrorMessage { error, ..Function::zeroed() });
            run(ErrorMessage::PLACE, (&raw mut asked).cast());
            let message = list(asked.fields.message, asked.fields.message_size);
            let message = String::from_utf8_lossy(message).into_owned();
            let mut destroyed = Headed::new(ErrorDestroy { error });
            run(ErrorDestroy::PLACE, (&raw mut destroyed).cast());
            bail!(message)
        }
    }
}
