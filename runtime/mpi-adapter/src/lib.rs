//! Binds hlolink's runtime to the MPI family that this crate is built against, or to MPI's standard ABI.
//!
//! It uses the `mpi` crate's raw calls: the safe ones discard return codes and own MPI's lifetime.

// Each function is one MPI call or a few, on handles that MPI gave and buffers that the runtime
// vouches for, as `Adapter` documents. A block around each would only repeat that.
#![allow(unsafe_op_in_unsafe_fn)]
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

/// Returns from the enclosing function if an MPI call fails.
macro_rules! check {
    ($call:expr) => {
        match $call {
            0 => {}
            code => return code,
        }
    };
}

mod collectives;
mod communicators;
mod environment;
mod messages;
mod names;
mod operators;
#[cfg(not(feature = "mpicc"))]
mod standard_abi;

use hlolink_mpi_abi::{Adapter, VERSION};
#[cfg(feature = "mpicc")]
use mpi::ffi;
#[cfg(not(feature = "mpicc"))]
use standard_abi as ffi;

#[unsafe(no_mangle)]
static HLOLINK_MPI_ADAPTER: Adapter = Adapter {
    version: VERSION,
    is_initialized: environment::is_initialized,
    is_finalized: environment::is_finalized,
    init_thread: environment::init_thread,
    query_thread: environment::query_thread,
    is_thread_main: environment::is_thread_main,
    on_finalize: environment::on_finalize,
    finalize: environment::finalize,
    abort: environment::abort,
    error_string: environment::error_string,
    publish: names::publish,
    look_up: names::look_up,
    comm_world: communicators::world,
    comm_rank: communicators::rank,
    comm_size: communicators::size,
    world_rank: communicators::world_rank,
    comm_dup: communicators::dup,
    comm_create_group: communicators::create_group,
    comm_free: communicators::free,
    comm_f2c: communicators::from_fortran,
    node_leader: communicators::node_leader,
    progress: communicators::progress,
    collective: collectives::run,
    uneven_collective: collectives::run_uneven,
    isum: collectives::isum,
    isend: messages::isend,
    wait: messages::wait,
    test: messages::test,
    irecv: messages::irecv,
    iprobe: messages::iprobe,
};
