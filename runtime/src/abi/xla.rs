//! The layout of XLA's typed FFI, as far as the runtime reads it. It is the same from 0.1 to 0.5.
//!
//! tests/test_layouts.py checks the offsets below against the header of the installed jaxlib.

use std::ffi::{c_char, c_int, c_void};

use crate::foreign::offsets;

/// The newest minor version whose header these structs have been checked against.
pub const NEWEST_MINOR: c_int = 5;

pub const EXTENSION_METADATA: c_int = 1;
pub const STAGE_EXECUTE: c_int = 3;
pub const ERROR_ABORTED: c_int = 10;
pub const COMMAND_BUFFER_COMPATIBLE: u32 = 1;
pub const ATTR_ARRAY: c_int = 1;
pub const ATTR_SCALAR: c_int = 3;
pub const ATTR_STRING: c_int = 4;

/// How most of XLA's structs begin.
#[repr(C)]
pub struct Header {
    pub struct_size: usize,
    pub extension_start: *mut Extension,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension_start: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub r#type: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub extension_base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    pub struct_size: usize,
    pub api_version: Version,
    pub traits: u32,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major_version: c_int,
    pub minor_version: c_int,
}

#[repr(C)]
pub struct Api {
    pub header: Header,
    pub api_version: Version,
    pub internal_api: *const c_void,
    pub error_create: unsafe extern "C" fn(*mut ErrorCreateArgs) -> *mut c_void,
    error_get_message: *const c_void,
    pub error_destroy: unsafe extern "C" fn(*mut ErrorDestroyArgs),
    handler_register: *const c_void,
    pub stream_get: unsafe extern "C" fn(*mut StreamArgs) -> *mut c_void,
    unused: [*const c_void; 6],
    pub thread_pool_schedule: unsafe extern "C" fn(*mut ScheduleArgs) -> *mut c_void,
    pub thread_pool_num_threads: unsafe extern "C" fn(*mut NumThreadsArgs) -> *mut c_void,
}

#[repr(C)]
pub struct ErrorDestroyArgs {
    pub header: Header,
    pub error: *mut c_void,
}

#[repr(C)]
pub struct StreamArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct ScheduleArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub task: unsafe extern "C" fn(*mut c_void),
    pub data: *mut c_void,
}

#[repr(C)]
pub struct NumThreadsArgs {
    pub header: Header,
    pub ctx: *mut c_void,
    pub num_threads: *mut i64,
}

#[repr(C)]
pub struct ErrorCreateArgs {
    pub header: Header,
    pub message: *const c_char,
    pub errc: c_int,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub ctx: *mut c_void,
    pub stage: c_int,
    pub args: Buffers,
    pub rets: Buffers,
    pub attrs: Attrs,
}

/// Both `XLA_FFI_Args` and `XLA_FFI_Rets`.
#[repr(C)]
pub struct Buffers {
    pub header: Header,
    pub size: i64,
    pub types: *const c_int,
    pub buffers: *const *const Buffer,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub dtype: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub dims: *const i64,
}

#[repr(C)]
pub struct Attrs {
    pub header: Header,
    pub size: i64,
    pub types: *const c_int,
    pub names: *const *const ByteSpan,
    pub attrs: *const *const c_void,
}

#[repr(C)]
pub struct ByteSpan {
    pub ptr: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Scalar {
    pub dtype: c_int,
    pub value: *const c_void,
}

#[repr(C)]
pub struct Array {
    pub dtype: c_int,
    pub size: usize,
    pub data: *const c_void,
}

offsets! {
    MetadataExtension.metadata = XLA_FFI_Metadata_Extension.metadata @ 24,
    Metadata.api_version = XLA_FFI_Metadata.api_version @ 8,
    Metadata.traits = XLA_FFI_Metadata.traits @ 32,
    Version.major_version = XLA_FFI_Api_Version.major_version @ 16,
    Version.minor_version = XLA_FFI_Api_Version.minor_version @ 20,
    Api.api_version = XLA_FFI_Api.api_version @ 16,
    Api.error_create = XLA_FFI_Api.XLA_FFI_Error_Create @ 48,
    Api.error_destroy = XLA_FFI_Api.XLA_FFI_Error_Destroy @ 64,
    Api.thread_pool_schedule = XLA_FFI_Api.XLA_FFI_ThreadPool_Schedule @ 136,
    Api.thread_pool_num_threads = XLA_FFI_Api.XLA_FFI_ThreadPool_NumThreads @ 144,
    Api.stream_get = XLA_FFI_Api.XLA_FFI_Stream_Get @ 80,
    StreamArgs.stream = XLA_FFI_Stream_Get_Args.stream @ 24,
    ErrorDestroyArgs.error = XLA_FFI_Error_Destroy_Args.error @ 16,
    ScheduleArgs.task = XLA_FFI_ThreadPool_Schedule_Args.task @ 24,
    ScheduleArgs.data = XLA_FFI_ThreadPool_Schedule_Args.data @ 32,
    NumThreadsArgs.num_threads = XLA_FFI_ThreadPool_NumThreads_Args.num_threads @ 24,
    ErrorCreateArgs.message = XLA_FFI_Error_Create_Args.message @ 16,
    ErrorCreateArgs.errc = XLA_FFI_Error_Create_Args.errc @ 24,
    CallFrame.api = XLA_FFI_CallFrame.api @ 16,
    CallFrame.ctx = XLA_FFI_CallFrame.ctx @ 24,
    CallFrame.stage = XLA_FFI_CallFrame.stage @ 32,
    CallFrame.args = XLA_FFI_CallFrame.args @ 40,
    CallFrame.rets = XLA_FFI_CallFrame.rets @ 80,
    CallFrame.attrs = XLA_FFI_CallFrame.attrs @ 120,
    Buffers.size = XLA_FFI_Args.size @ 16,
    Buffers.buffers = XLA_FFI_Args.args @ 32,
    Buffers.size = XLA_FFI_Rets.size @ 16,
    Buffers.buffers = XLA_FFI_Rets.rets @ 32,
    Buffer.dtype = XLA_FFI_Buffer.dtype @ 16,
    Buffer.data = XLA_FFI_Buffer.data @ 24,
    Buffer.rank = XLA_FFI_Buffer.rank @ 32,
    Buffer.dims = XLA_FFI_Buffer.dims @ 40,
    Attrs.size = XLA_FFI_Attrs.size @ 16,
    Attrs.types = XLA_FFI_Attrs.types @ 24,
    Attrs.names = XLA_FFI_Attrs.names @ 32,
    Attrs.attrs = XLA_FFI_Attrs.attrs @ 40,
    ByteSpan.len = XLA_FFI_ByteSpan.len @ 8,
    Scalar.value = XLA_FFI_Scalar.value @ 8,
    Array.size = XLA_FFI_Array.size @ 8,
    Array.data = XLA_FFI_Array.data @ 16,
}
