//! BrainPy's convention for calling a Taichi kernel. Unlike our own, it holds a path and no version.
//!
//! On the CPU, six constant operands lead the inputs: `[inputs, outputs, path bytes]`; each buffer's
//! type code; its rank; its element count; its dimensions, padded with zeros to the largest rank;
//! and the path with a NUL. On a GPU the same travels as text, in `backend_config`.

use crate::{DType, Platform, TensorType};

/// How many operands describe a call on the CPU.
pub const LEADING_OPERANDS: usize = 6;

/// The CPU targets for several results and for one, then their names on Apple silicon.
pub const CPU_TARGETS: [&str; 4] = [
    "taichi_kernel_aot_call_cpu",
    "taichi_kernel_aot_call_cpu_single_result",
    "taichi_kernel_aot_call_cpu_arm64",
    "taichi_kernel_aot_call_cpu_arm64_single_result",
];
pub const GPU_TARGET: &str = "taichi_kernel_aot_call_gpu";

/// The slots that each buffer's dimensions take on a GPU.
const GPU_RANK: usize = 8;

/// The element types, in the order of their codes.
const DTYPES: [DType; 12] = {
    use DType::*;
    [I32, F32, I1, UI8, UI16, UI32, UI64, I8, I16, I64, F16, F64]
};

/// A call that the convention can express.
#[derive(Debug)]
pub struct Call<'a> {
    path: &'a str,
    /// The first four leading operands.
    lists: [Vec<u32>; 4],
    buffers: Vec<&'a TensorType>,
}

/// What a GPU call's `backend_config` says.
#[derive(Debug)]
pub struct GpuCall {
    pub path: String,
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
}

/// The name that the kernel has in its module.
pub const fn symbol(platform: Platform) -> &'static str {
    match platform {
        Platform::Cpu => "taichi_kernel_cpu",
        Platform::Cuda => "taichi_kernel_gpu",
    }
}

pub fn dtype(code: u32) -> Option<DType> {
    DTYPES.get(code as usize).copied()
}

/// The platform of a target, if it is one of this convention's.
pub fn platform(target: &str) -> Option<Platform> {
    let cpu = CPU_TARGETS.contains(&target).then_some(Platform::Cpu);
    cpu.or((target == GPU_TARGET).then_some(Platform::Cuda))
}

/// The path in a GPU call's `backend_config`.
pub fn gpu_path(config: &str) -> Option<&str> {
    config.splitn(6, ';').nth(5)
}

impl GpuCall {
    pub fn decode(config: &[u8]) -> Option<Self> {
        let config = str::from_utf8(config).ok()?;
        let numbers = |list: &str| {
            list.split_terminator(',')
                .map(|number| number.parse().ok())
                .collect::<Option<Vec<u32>>>()
        };
        let lists: Vec<_> = config.split(';').take(5).map(numbers).collect::<Option<_>>()?;
        let [counts, codes, ranks, _, shapes] = &lists[..] else { return None };
        let &[inputs, outputs] = &counts[..] else { return None };
        let tensor = |index: usize| {
            let slots = shapes.chunks_exact(GPU_RANK).nth(index)?;
            let dims: Vec<_> =
                slots.get(..*ranks.get(index)? as usize)?.iter().map(|&dim| dim.into()).collect();
            let dtype = dtype(*codes.get(index)?).filter(|dtype| dtype.bytes(&dims).is_some())?;
            Some(TensorType { dtype, dims })
        };
        let (inputs, all) = (inputs as usize, inputs as usize + outputs as usize);
        let [inputs, outputs] =
            [0..inputs, inputs..all].map(|side| side.map(tensor).collect::<Option<_>>());
        Some(Self { path: gpu_path(config)?.into(), inputs: inputs?, outputs: outputs? })
    }
}

impl<'a> Call<'a> {
    /// The error names what the convention cannot express.
    pub fn new(
        path: &'a str,
        inputs: &'a [TensorType],
        outputs: &'a [TensorType],
    ) -> Result<Self, String> {
        let buffers: Vec<_> = inputs.iter().chain(outputs).collect();
        let counts = [inputs.len(), outputs.len(), path.len() + 1].map(|count| count as u32);
        let mut lists = [counts.into(), vec![], vec![], vec![]];
        for buffer in &buffers {
            let code = DTYPES.iter().position(|&known| known == buffer.dtype);
            lists[1].push(code.ok_or_else(|| format!("the element type {}", buffer.dtype))? as u32);
            lists[2].push(buffer.dims.len() as u32);
            let count = |count: u32, &dim: &i64| count.checked_mul(dim.try_into().ok()?);
            lists[3].push(
                buffer.dims.iter().try_fold(1, count).ok_or(format!("the size of {buffer}"))?,
            );
        }
        Ok(Self { path, lists, buffers })
    }

    pub fn cpu_target(&self) -> &'static str {
        CPU_TARGETS[usize::from(self.lists[0][1] == 1)]
    }

    /// The type and the bytes of each leading operand.
    pub fn cpu_operands(&self) -> [(TensorType, Vec<u8>); LEADING_OPERANDS] {
        let words = |dims: &[usize], values: &[u32]| {
            let dims = dims.iter().map(|&dim| dim as i64).collect();
            let bytes = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
            (TensorType { dtype: DType::UI32, dims }, bytes)
        };
        let [counts, codes, ranks, sizes] =
            self.lists.each_ref().map(|list| words(&[list.len()], list));
        let rank = self.largest_rank();
        let shapes = words(&[self.buffers.len(), rank], &self.shapes(rank));
        let path = [self.path.as_bytes(), &[0]].concat();
        let text = TensorType { dtype: DType::UI8, dims: vec![path.len() as i64] };
        [counts, codes, ranks, sizes, shapes, (text, path)]
    }

    /// The error names what the convention cannot express.
    pub fn gpu_config(&self) -> Result<String, String> {
        if self.largest_rank() > GPU_RANK {
            return Err(format!("a rank above {GPU_RANK}"));
        }
        if self.path.contains(';') {
            return Err("a ';' in the path".into());
        }
        let join = |list: &[u32]| list.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let [counts, codes, ranks, sizes] = &self.lists;
        let lists = [&counts[..2], codes, ranks, sizes, &self.shapes(GPU_RANK)].map(join);
        Ok(format!("{};{}", lists.join(";"), self.path))
    }

    fn largest_rank(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.dims.len()).max().unwrap_or(0)
    }

    fn shapes(&self, slots: usize) -> Vec<u32> {
        let slot = |buffer: &TensorType, slot| buffer.dims.get(slot).map_or(0, |&dim| dim as u32);
        self.buffers.iter().flat_map(|buffer| (0..slots).map(move |at| slot(buffer, at))).collect()
    }
}
