//! Communicators.

use std::ffi::c_int;
use std::mem::{transmute_copy, zeroed};

use hlolink_mpi_abi::{Code, Comm};

use crate::ffi::{self, MPI_Comm};

const _: () = assert!(size_of::<MPI_Comm>() <= size_of::<Comm>());

/// A handle is a pointer in Open MPI and the standard ABI, and an `int` in MPICH, so it fits in the first bytes.
pub unsafe fn raw(comm: Comm) -> MPI_Comm {
    transmute_copy(&comm)
}

unsafe fn wrap(raw: MPI_Comm) -> Comm {
    let mut comm = Comm::default();
    (&raw mut comm).cast::<MPI_Comm>().write(raw);
    comm
}

pub extern "C" fn world() -> Comm {
    // SAFETY: it is a constant.
    unsafe { wrap(ffi::RSMPI_COMM_WORLD) }
}

pub unsafe extern "C" fn rank(comm: Comm, rank: &mut c_int) -> Code {
    ffi::MPI_Comm_rank(raw(comm), rank)
}

pub unsafe extern "C" fn size(comm: Comm, size: &mut c_int) -> Code {
    ffi::MPI_Comm_size(raw(comm), size)
}

pub unsafe extern "C" fn world_rank(comm: Comm, rank: c_int, in_world: &mut c_int) -> Code {
    let (mut group, mut world) = (zeroed(), zeroed());
    check!(ffi::MPI_Comm_group(raw(comm), &mut group));
    check!(ffi::MPI_Comm_group(ffi::RSMPI_COMM_WORLD, &mut world));
    check!(ffi::MPI_Group_translate_ranks(group, 1, &rank, world, in_world));
    check!(ffi::MPI_Group_free(&mut group));
    ffi::MPI_Group_free(&mut world)
}

pub unsafe extern "C" fn dup(comm: Comm, duplicate: &mut Comm) -> Code {
    let mut new = zeroed();
    check!(ffi::MPI_Comm_dup(raw(comm), &mut new));
    *duplicate = wrap(new);
    ffi::MPI_Comm_set_errhandler(new, ffi::RSMPI_ERRORS_RETURN)
}

pub unsafe extern "C" fn create_group(
    comm: Comm,
    ranks: *const c_int,
    count: c_int,
    created: &mut Comm,
) -> Code {
    let (mut all, mut group, mut new) = (zeroed(), zeroed(), zeroed());
    check!(ffi::MPI_Comm_group(raw(comm), &mut all));
    check!(ffi::MPI_Group_incl(all, count, ranks, &mut group));
    check!(ffi::MPI_Comm_create_group(raw(comm), group, 0, &mut new));
    *created = wrap(new);
    check!(ffi::MPI_Group_free(&mut group));
    check!(ffi::MPI_Group_free(&mut all));
    ffi::MPI_Comm_set_errhandler(new, ffi::RSMPI_ERRORS_RETURN)
}

pub unsafe extern "C" fn free(comm: Comm) -> Code {
    ffi::MPI_Comm_free(&mut raw(comm))
}

pub unsafe extern "C" fn from_fortran(handle: c_int, comm: &mut Comm) -> bool {
    let (found, mut is_inter) = (ffi::RSMPI_Comm_f2c(handle), 0);
    *comm = wrap(found);
    comm.0 != 0
        && found != ffi::RSMPI_COMM_NULL
        && ffi::MPI_Comm_test_inter(found, &mut is_inter) == 0
        && is_inter == 0
}

pub unsafe extern "C" fn node_leader(comm: Comm, leader: &mut c_int) -> Code {
    let mut node = zeroed();
    check!(ffi::MPI_Comm_split_type(
        raw(comm),
        ffi::RSMPI_COMM_TYPE_SHARED,
        0,
        ffi::RSMPI_INFO_NULL,
        &mut node
    ));
    check!(rank(comm, leader));
    check!(ffi::MPI_Bcast(std::ptr::from_mut(leader).cast(), 1, ffi::RSMPI_INT32_T, 0, node));
    ffi::MPI_Comm_free(&mut node)
}

/// Open MPI moves nothing on in a probe that finds a message, so this looks for a tag that none has.
pub unsafe extern "C" fn progress(comm: Comm) -> Code {
    const UNUSED_TAG: c_int = 32_767;
    ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, UNUSED_TAG, raw(comm), &mut 0, ffi::RSMPI_STATUS_IGNORE)
}
