//! The entry points that XLA calls. Each decodes a call and hands it to [`crate::handlers`].

mod attributes;
mod brainpy;
mod ffi;
mod gpu;
mod legacy;
mod original;
mod services;
pub mod xla;

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use hlolink_contract::{Abi, Op, Platform, SUM_IN_PLACE, Target};
use smallvec::SmallVec;

use crate::frame::Buffer;

/// Mirrors `hlolink_target`.
#[repr(C)]
pub struct RawTarget {
    name: *const c_char,
    platform: *const c_char,
    api_version: i32,
    handler: *const c_void,
}

// SAFETY: the pointers are to functions, and to strings that are never changed or freed.
unsafe impl Send for RawTarget {}
// SAFETY: as above.
unsafe impl Sync for RawTarget {}

/// Room on the stack for the operands and results of any usual call.
type Buffers<'a> = SmallVec<[Buffer<'a>; 256]>;

pub fn targets() -> &'static [RawTarget] {
    static TARGETS: LazyLock<Vec<RawTarget>> = LazyLock::new(|| {
        let raw = |name: String, platform, api_version, handler| RawTarget {
            name: CString::new(name).unwrap_or_default().into_raw(),
            // JAX's spellings.
            platform: if platform == Platform::Cpu { c"cpu" } else { c"CUDA" }.as_ptr(),
            api_version,
            handler,
        };
        let own = |target: Target| {
            raw(target.to_string(), target.platform, target.abi.api_version(), door(target))
        };
        let sums =
            [original::door::<0>, original::door::<1>, original::door::<2>, original::door::<3>];
        let sums = SUM_IN_PLACE
            .iter()
            .zip(sums)
            .map(|(&(name, _), door)| raw(name.into(), Platform::Cpu, 1, door as *const c_void));
        let taichi =
            [brainpy::door::<0>, brainpy::door::<1>, brainpy::door::<2>, brainpy::door::<3>];
        let taichi = hlolink_contract::brainpy::CPU_TARGETS
            .iter()
            .zip(taichi)
            .map(|(&name, door)| raw(name.into(), Platform::Cpu, 2, door as *const c_void));
        let on_gpu = raw(
            hlolink_contract::brainpy::GPU_TARGET.into(),
            Platform::Cuda,
            2,
            gpu::taichi_door as *const c_void,
        );
        Target::all().map(own).chain(sums).chain(taichi).chain([on_gpu]).collect()
    });
    &TARGETS
}

/// XLA does not tell a handler its own name, so each op gets a copy of each door.
fn door(Target { platform, abi, op }: Target) -> *const c_void {
    macro_rules! doors {
        ($($op:ident)*) => {
            match (op, platform, abi) {$(
                (Op::$op, Platform::Cpu, Abi::Ffi) => ffi::door::<{ Op::$op as u8 }, false> as *const c_void,
                (Op::$op, Platform::Cuda, Abi::Ffi) => ffi::door::<{ Op::$op as u8 }, true> as *const c_void,
                (Op::$op, Platform::Cpu, Abi::Legacy) => legacy::door::<{ Op::$op as u8 }> as *const c_void,
                (Op::$op, Platform::Cuda, Abi::Legacy) => gpu::door::<{ Op::$op as u8 }> as *const c_void,
            )*}
        };
    }
    doors!(Allreduce Reduce Scan Bcast Allgather Gather Scatter ReduceScatter Alltoall Send Recv Sendrecv Barrier
        CommRank CommSize Kernel Launch)
}
