//! The runtime's own kernels. Each is a template in `ptx/`, which is filled in and loaded when it is first used.

use std::ffi::c_void;

use half::{bf16, f16};
use hlolink_contract::{DType, Launch};

use super::module::CudaModule;
use crate::device::interface::{Entered, Function, Module, Pair};
use crate::error::{Error, Result};
use crate::intern::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kernel {
    /// It moves words of so many bytes.
    Transpose(usize),
    ToKeys(DType),
    ToFloats(DType),
}

/// The driver's own copies of rows may fail on a pitch that it did not choose.
pub fn transpose(stream: &Entered, pair: Pair<'_>, [rows, columns]: [usize; 2]) -> Result<()> {
    let piece = pair.from.bytes / (rows * columns);
    let all_bits = piece as u64 | pair.from.address | pair.to.address;
    let word = 1 << all_bits.trailing_zeros().min(3);
    let sizes = [rows, columns, piece / word].map(|size| size as u64);
    launch(stream, Kernel::Transpose(word), pair, pair.from.bytes / word, sizes)
}

pub fn floats_to_keys(
    stream: &Entered,
    pair: Pair<'_>,
    dtype: DType,
    nan_is_least: bool,
) -> Result<()> {
    let count = pair.from.bytes / dtype.size();
    assert_eq!(pair.to.bytes, count * dtype.size().max(4));
    // Loading may wait for the device, which by then could be waiting in NCCL for another rank.
    loaded(stream, Kernel::ToFloats(dtype))?;
    launch(stream, Kernel::ToKeys(dtype), pair, count, [nan_is_least.into(), 0, 0])
}

pub fn keys_to_floats(stream: &Entered, pair: Pair<'_>, dtype: DType) -> Result<()> {
    let count = pair.to.bytes / dtype.size();
    assert_eq!(pair.from.bytes, count * dtype.size().max(4));
    launch(stream, Kernel::ToFloats(dtype), pair, count, [0; 3])
}

fn loaded(stream: &Entered, kernel: Kernel) -> Result<&'static dyn Function> {
    static LOADED: Table<(usize, Kernel), Box<dyn Function>> = Table::new();
    let key = (stream.context, kernel);
    let load = || {
        let function = CudaModule::load(stream, kernel.ptx().as_bytes())?.function("hlolink")?;
        Ok::<_, Error>((key, function))
    };
    Ok(&**LOADED.get_or_make(&[], |&known| known == key, load)?)
}

/// Runs a thread for each of `count` elements.
fn launch(
    stream: &Entered,
    kernel: Kernel,
    Pair { from, to }: Pair<'_>,
    count: usize,
    [first, second, third]: [u64; 3],
) -> Result<()> {
    const THREADS: usize = 256;
    let function = loaded(stream, kernel)?;
    let grid = [count.div_ceil(THREADS) as u32, 1, 1];
    let sizes = Launch { grid, block: [THREADS as u32, 1, 1], shared_bytes: 0 };
    let mut values = [from.address, to.address, count as u64, first, second, third];
    let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
    // SAFETY: those are the parameters in `frame.ptx`, and the callers have checked the memories' lengths.
    unsafe { function.launch(stream, sizes, &mut parameters) }
}

impl Kernel {
    fn ptx(self) -> String {
        let (body, holes) = match self {
            Self::Transpose(word) => (
                include_str!("ptx/transpose.ptx"),
                vec![("{word_bytes}", word as u64), ("{word_bits}", 8 * word as u64)],
            ),
            Self::ToKeys(dtype) => (include_str!("ptx/to_keys.ptx"), facts_of(dtype)),
            Self::ToFloats(dtype) => (include_str!("ptx/to_floats.ptx"), facts_of(dtype)),
        };
        let whole = include_str!("ptx/frame.ptx").replace("{body}", body);
        holes.iter().fold(whole, |text, (hole, value)| text.replace(hole, &value.to_string()))
    }
}

/// What the templates need to know of a float type. They shift each number to the top of 64 bits.
fn facts_of(dtype: DType) -> Vec<(&'static str, u64)> {
    let [infinity, nan] = match dtype {
        DType::F16 => [f16::INFINITY, f16::NAN].map(|value| value.to_bits().into()),
        DType::BF16 => [bf16::INFINITY, bf16::NAN].map(|value| value.to_bits().into()),
        DType::F32 => [f32::INFINITY, f32::NAN].map(|value| value.to_bits().into()),
        DType::F64 => [f64::INFINITY, f64::NAN].map(f64::to_bits),
        _ => unreachable!("{dtype} is no real float"),
    };
    let (float, key) = (dtype.size() as u64, dtype.size().max(4) as u64);
    let float_shift = 64 - 8 * float;
    vec![
        ("{float_bytes}", float),
        ("{float_bits}", 8 * float),
        ("{float_shift}", float_shift),
        ("{key_bytes}", key),
        ("{key_bits}", 8 * key),
        ("{key_shift}", 64 - 8 * key),
        ("{infinity}", infinity << float_shift),
        ("{nan}", nan << float_shift),
        ("{all_but_sign}", i64::MAX as u64),
    ]
}
