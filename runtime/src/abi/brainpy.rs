//! The entry points for BrainPy's calls of Taichi kernels, in XLA's legacy CPU convention.

use std::ffi::{CStr, c_void};

use hlolink_contract::brainpy::{self, CPU_TARGETS, LEADING_OPERANDS};
use hlolink_contract::{Action, Call, Code, Convention, Kernel, Op, Platform};
use smallvec::SmallVec;

use super::{Buffers, legacy};
use crate::buffer::{Buffer, Frame, Shape};
use crate::error::Error;
use crate::foreign::array;
use crate::handlers;
use crate::kernel::Services;

/// The handler of entry `INDEX` of [`CPU_TARGETS`].
pub unsafe extern "C" fn entry<const INDEX: usize>(
    out: *mut u8,
    ins: *const *mut u8,
    status: *mut c_void,
) {
    // SAFETY: XLA passes the buffers of a call in this convention, and the call's status.
    unsafe {
        execute(CPU_TARGETS[INDEX], out, ins)
            .unwrap_or_else(|message| legacy::report(status, &message))
    }
}

/// # Safety
/// `ins` must begin with the convention's operands, and `ins` and `out` must hold the buffers that
/// those describe.
unsafe fn execute(site: &str, out: *mut u8, ins: *const *mut u8) -> Result<(), String> {
    let malformed = |why: &str| {
        handlers::undecodable(Op::Kernel, &Error::Malformed(format!("@{site} has {why}")))
    };
    // SAFETY: the caller's promise.
    unsafe {
        let words = |operand: usize, count| array((*ins.add(operand)).cast::<u32>(), count);
        let [inputs, outputs, path_bytes] = [0, 1, 2].map(|at| words(0, 3)[at] as usize);
        let (codes, ranks) = (words(1, inputs + outputs), words(2, inputs + outputs));
        let slots = ranks.iter().max().map_or(0, |&rank| rank as usize);
        let dims: SmallVec<[i64; 64]> =
            words(4, ranks.len() * slots).iter().map(|&dim| dim.into()).collect();
        let path = CStr::from_bytes_until_nul(array(*ins.add(5), path_bytes)).ok();
        let path = path.and_then(|path| path.to_str().ok());
        let path = path.ok_or_else(|| malformed("a path that is not UTF-8 with a final NUL"))?;

        let is_single = site.ends_with("single_result");
        let outs = if is_single { &raw const out } else { out.cast_const().cast() };
        if is_single && outputs != 1 {
            return Err(malformed("other than one result"));
        }
        let addresses = array(ins.add(LEADING_OPERANDS), inputs).iter().chain(array(outs, outputs));
        let mut buffers = Buffers::new();
        for (index, &address) in addresses.enumerate() {
            let dtype =
                brainpy::dtype(codes[index]).ok_or_else(|| malformed("an unknown type code"))?;
            let dims = &dims[index * slots..][..ranks[index] as usize];
            buffers.push(Buffer::new(address, Shape { dtype, dims }));
        }
        let zeroed = Zeroed::from_elem(Kernel::ZEROED, outputs);
        let kernel = kernel(path, Platform::Cpu, &zeroed);
        let (operands, results) = buffers.split_at(inputs);
        handlers::run(
            &Call { site, action: Action::Kernel(kernel) },
            &mut Frame::new(operands, results),
            Services::default(),
        )
    }
}

/// How each of a call's results starts.
pub type Zeroed = SmallVec<[i64; 16]>;

pub fn kernel<'a>(path: &'a str, platform: Platform, initial: &'a Zeroed) -> Kernel<'a> {
    Kernel {
        code: Code::Library(path),
        symbol: brainpy::symbol(platform),
        convention: Convention::Taichi,
        initial,
        // Nothing says what else the module does.
        amid_communication: true,
        launches: Default::default(),
    }
}
