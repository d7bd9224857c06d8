//! The list of custom-call targets, each with its entry point.

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use hlolink_contract::brainpy::{CPU_TARGETS, GPU_TARGET};
use hlolink_contract::{Abi, Op, Platform, SUM_IN_PLACE, Target};
use seq_macro::seq;

use super::{brainpy, ffi, legacy, legacy_gpu, original};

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

pub fn targets() -> &'static [RawTarget] {
    static TARGETS: LazyLock<Vec<RawTarget>> = LazyLock::new(|| {
        let mut all = Vec::new();
        for target in Target::all() {
            let name = target.to_string();
            all.push(RawTarget::new(
                &name,
                target.platform,
                target.abi.api_version(),
                entry(target),
            ));
        }
        let sums = seq!(INDEX in 0..4 { [#(original::entry::<INDEX> as *const c_void,)*] });
        for ((name, _), entry) in SUM_IN_PLACE.into_iter().zip(sums) {
            all.push(RawTarget::new(name, Platform::Cpu, 1, entry));
        }
        let taichi = seq!(INDEX in 0..4 { [#(brainpy::entry::<INDEX> as *const c_void,)*] });
        for (name, entry) in CPU_TARGETS.into_iter().zip(taichi) {
            all.push(RawTarget::new(name, Platform::Cpu, 2, entry));
        }
        all.push(RawTarget::new(GPU_TARGET, Platform::Cuda, 2, legacy_gpu::taichi_entry as _));
        all
    });
    &TARGETS
}

impl RawTarget {
    fn new(name: &str, platform: Platform, api_version: i32, handler: *const c_void) -> Self {
        // JAX's spellings.
        let platform = match platform {
            Platform::Cpu => c"cpu",
            Platform::Cuda => c"CUDA",
        };
        let name = CString::new(name).unwrap_or_default().into_raw();
        Self { name, platform: platform.as_ptr(), api_version, handler }
    }
}

/// XLA does not tell a handler its own name, so each code that an op can have gets its own entry points.
fn entry(target: Target) -> *const c_void {
    const { assert!(Op::ALL.len() <= 64) };
    let by_code = seq!(OP in 0..64 { [#(entry_of::<OP>,)*] });
    by_code[target.op as usize](target.platform, target.abi)
}

fn entry_of<const OP: u8>(platform: Platform, abi: Abi) -> *const c_void {
    const CPU: usize = Platform::Cpu as usize;
    const CUDA: usize = Platform::Cuda as usize;
    match (platform, abi) {
        (Platform::Cpu, Abi::Ffi) => ffi::entry::<OP, CPU> as _,
        (Platform::Cpu, Abi::Legacy) => legacy::entry::<OP> as _,
        (Platform::Cuda, Abi::Ffi) => ffi::entry::<OP, CUDA> as _,
        (Platform::Cuda, Abi::Legacy) => legacy_gpu::entry::<OP, CUDA> as _,
    }
}
