//! The part of MPI 5's standard ABI that the adapter uses, under the names that the `mpi` crate gives it.
//!
//! The standard fixes every value here, so no header is needed.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_int, c_void};

/// Every kind of handle has the size of a pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

pub type MPI_Comm = Handle;
pub type MPI_Datatype = Handle;
pub type MPI_Op = Handle;
pub type MPI_Request = Handle;

#[repr(C)]
pub struct MPI_Status {
    pub MPI_SOURCE: c_int,
    rest: [c_int; 7],
}

pub const RSMPI_SUM: MPI_Op = Handle(0x21);
pub const RSMPI_COMM_NULL: MPI_Comm = Handle(0x100);
pub const RSMPI_COMM_WORLD: MPI_Comm = Handle(0x101);
pub const RSMPI_COMM_SELF: MPI_Comm = Handle(0x102);
pub const RSMPI_INFO_NULL: Handle = Handle(0x130);
pub const RSMPI_ERRORS_RETURN: Handle = Handle(0x143);
pub const RSMPI_FLOAT: MPI_Datatype = Handle(0x210);
pub const RSMPI_DOUBLE: MPI_Datatype = Handle(0x214);
pub const RSMPI_DOUBLE_COMPLEX: MPI_Datatype = Handle(0x216);
pub const RSMPI_UINT8_T: MPI_Datatype = Handle(0x241);
pub const RSMPI_UINT16_T: MPI_Datatype = Handle(0x249);
pub const RSMPI_INT32_T: MPI_Datatype = Handle(0x250);
pub const RSMPI_UINT32_T: MPI_Datatype = Handle(0x251);
pub const RSMPI_UINT64_T: MPI_Datatype = Handle(0x259);

pub const RSMPI_STATUS_IGNORE: *mut MPI_Status = std::ptr::null_mut();
pub const RSMPI_ANY_SOURCE: c_int = -1;
pub const RSMPI_COMM_TYPE_SHARED: c_int = 221;
pub const RSMPI_THREAD_FUNNELED: c_int = 1024;
pub const RSMPI_THREAD_SERIALIZED: c_int = 2048;
pub const RSMPI_THREAD_MULTIPLE: c_int = 4096;
pub const MPI_MAX_ERROR_STRING: u32 = 512;
pub const MPI_MAX_PORT_NAME: u32 = 1024;

type Source = *const c_void;
type Target = *mut c_void;
type List = *const c_int;
type CopyAttribute =
    unsafe extern "C" fn(MPI_Comm, c_int, Target, Target, Target, *mut c_int) -> c_int;
type DeleteAttribute = unsafe extern "C" fn(MPI_Comm, c_int, Target, Target) -> c_int;
type Operator = unsafe extern "C" fn(Target, Target, *mut c_int, *mut MPI_Datatype);

/// Declares functions that return an error code.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        unsafe extern "C" {
            $(pub fn $name($(_: $parameter),*) -> c_int;)*
        }
    };
}

functions! {
    MPI_Abort(MPI_Comm, c_int);
    MPI_Allgather(Source, c_int, MPI_Datatype, Target, c_int, MPI_Datatype, MPI_Comm);
    MPI_Allgatherv(Source, c_int, MPI_Datatype, Target, List, List, MPI_Datatype, MPI_Comm);
    MPI_Allreduce(Source, Target, c_int, MPI_Datatype, MPI_Op, MPI_Comm);
    MPI_Alltoall(Source, c_int, MPI_Datatype, Target, c_int, MPI_Datatype, MPI_Comm);
    MPI_Alltoallv(Source, List, List, MPI_Datatype, Target, List, List, MPI_Datatype, MPI_Comm);
    MPI_Barrier(MPI_Comm);
    MPI_Bcast(Target, c_int, MPI_Datatype, c_int, MPI_Comm);
    MPI_Comm_create_group(MPI_Comm, Handle, c_int, *mut MPI_Comm);
    MPI_Comm_create_keyval(Option<CopyAttribute>, Option<DeleteAttribute>, *mut c_int, Target);
    MPI_Comm_dup(MPI_Comm, *mut MPI_Comm);
    MPI_Comm_free(*mut MPI_Comm);
    MPI_Comm_get_errhandler(MPI_Comm, *mut Handle);
    MPI_Comm_group(MPI_Comm, *mut Handle);
    MPI_Comm_rank(MPI_Comm, *mut c_int);
    MPI_Comm_set_attr(MPI_Comm, c_int, Target);
    MPI_Comm_set_errhandler(MPI_Comm, Handle);
    MPI_Comm_size(MPI_Comm, *mut c_int);
    MPI_Comm_split_type(MPI_Comm, c_int, c_int, Handle, *mut MPI_Comm);
    MPI_Comm_test_inter(MPI_Comm, *mut c_int);
    MPI_Errhandler_free(*mut Handle);
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Finalize();
    MPI_Finalized(*mut c_int);
    MPI_Gather(Source, c_int, MPI_Datatype, Target, c_int, MPI_Datatype, c_int, MPI_Comm);
    MPI_Gatherv(Source, c_int, MPI_Datatype, Target, List, List, MPI_Datatype, c_int, MPI_Comm);
    MPI_Get_count(*const MPI_Status, MPI_Datatype, *mut c_int);
    MPI_Group_free(*mut Handle);
    MPI_Group_incl(Handle, c_int, List, *mut Handle);
    MPI_Group_translate_ranks(Handle, c_int, List, Handle, *mut c_int);
    MPI_Iallreduce(Source, Target, c_int, MPI_Datatype, MPI_Op, MPI_Comm, *mut MPI_Request);
    MPI_Init_thread(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int);
    MPI_Initialized(*mut c_int);
    MPI_Iprobe(c_int, c_int, MPI_Comm, *mut c_int, *mut MPI_Status);
    MPI_Irecv(Target, c_int, MPI_Datatype, c_int, c_int, MPI_Comm, *mut MPI_Request);
    MPI_Is_thread_main(*mut c_int);
    MPI_Isend(Source, c_int, MPI_Datatype, c_int, c_int, MPI_Comm, *mut MPI_Request);
    MPI_Lookup_name(*const c_char, Handle, *mut c_char);
    MPI_Op_create(Option<Operator>, c_int, *mut MPI_Op);
    MPI_Publish_name(*const c_char, Handle, *const c_char);
    MPI_Query_thread(*mut c_int);
    MPI_Reduce(Source, Target, c_int, MPI_Datatype, MPI_Op, c_int, MPI_Comm);
    MPI_Reduce_scatter(Source, Target, List, MPI_Datatype, MPI_Op, MPI_Comm);
    MPI_Reduce_scatter_block(Source, Target, c_int, MPI_Datatype, MPI_Op, MPI_Comm);
    MPI_Scan(Source, Target, c_int, MPI_Datatype, MPI_Op, MPI_Comm);
    MPI_Scatter(Source, c_int, MPI_Datatype, Target, c_int, MPI_Datatype, c_int, MPI_Comm);
    MPI_Scatterv(Source, List, List, MPI_Datatype, Target, c_int, MPI_Datatype, c_int, MPI_Comm);
    MPI_Test(*mut MPI_Request, *mut c_int, *mut MPI_Status);
    MPI_Type_dup(MPI_Datatype, *mut MPI_Datatype);
    MPI_Wait(*mut MPI_Request, *mut MPI_Status);
}

unsafe extern "C" {
    /// This ABI's Fortran handles are those of `MPI_Comm_toint`.
    #[link_name = "MPI_Comm_fromint"]
    pub fn RSMPI_Comm_f2c(handle: c_int) -> MPI_Comm;
}
