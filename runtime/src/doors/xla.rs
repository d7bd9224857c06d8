//! The layout of XLA's typed FFI, as far as the runtime reads it. It is the same from 0.1 to 0.5.
//!
//! tests/test_layouts.py checks the offsets below against the header of the installed jaxlib.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

/// The newest minor version whose header these structs have been checked against.
pub const NEWEST_MINOR: c_int = 5;

pub const EXTENSION_METADATA: c_int = 1;
pub const STAGE_EXECUTE: c_int = 3;
pub const ERROR_ABORTED: c_int = 10;
pub const ATTR_ARRAY: c_int = 1;
pub const ATTR_SCALAR: c_int = 3;
pub const ATTR_STRING: c_int = 4;

/// How most of XLA's structs begin.
#[repr(C)]
pub struct Header {
    pub struct_size: usize,
    pub extension_start: *mut Extension,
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

/// Each line is `Rust field = C field @ offset`.
macro_rules! offsets {
    ($($ours:ident . $field:ident = $theirs:ident . $their_field:ident @ $offset:literal,)*) => {
        $(const _: () = assert!(offset_of!($ours, $field) == $offset);)*
    };
}

offsets! {
    MetadataExtension.metadata = XLA_FFI_Metadata_Extension.metadata @ 24,
    Metadata.api_version = XLA_FFI_Metadata.api_version @ 8,
    Metadata.traits = XLA_FFI_Metadata.traits @ 32,
    Version.major_version = XLA_FFI_Api_Version.major_version @ 16,
    Version.minor_version = XLA_FFI_Api_Version.minor_version @ 20,
    Api.api_version = XLA_FFI_Api.api_version @ 16,
    Api.error_create = XLA_FFI_Api.XLA_FFI_Error_Create @ 48,
    ErrorCreateArgs.message = XLA_FFI_Error_Create_Args.message @ 16,
    ErrorCreateArgs.errc = XLA_FFI_Error_Create_Args.errc @ 24,
    CallFrame.api = XLA_FFI_CallFrame.api @ 16,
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
