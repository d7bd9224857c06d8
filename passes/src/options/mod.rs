//! The passes' options, typed and as text.

mod cpu;
mod gpu;

use std::fmt::Display;
use std::str::FromStr;

use hlolink_contract::{Abi, Platform};

pub use self::cpu::Cpu;
pub use self::gpu::Gpu;

/// What to lower for. Start from [`Options::default`], which is the CPU and the typed FFI.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub platform: Platform,
    pub abi: Abi,
    /// What kernels are compiled for.
    pub cpu: Cpu,
    /// What CUDA C++ is compiled for.
    pub gpu: Gpu,
    /// Whether every `kernel.func` is compiled as if it were `checked`.
    pub checked: bool,
    /// Whether every `kernel.func` is compiled as if it had `libm`.
    pub libm: bool,
    /// Whether the dense loops of a `kernel.func` are fused and tiled.
    pub optimize: bool,
    /// A folder for what each `kernel.func` compiles to, and a report on its loops.
    pub dump: Option<String>,
    /// Whether the whole lowering fuses allreduces and batches messages, and the most bytes that it puts
    /// in one allreduce.
    pub fuse: bool,
    pub fuse_bytes: u32,
    /// Whether the whole lowering first maps StableHLO's own collectives to MPI.
    pub collectives: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (platform, abi, cpu, gpu) = Default::default();
        Self {
            platform,
            abi,
            cpu,
            gpu,
            checked: false,
            libm: false,
            optimize: true,
            dump: None,
            fuse: true,
            fuse_bytes: 1 << 20,
            collectives: false,
        }
    }
}

impl Options {
    pub fn platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    pub fn abi(self, abi: Abi) -> Self {
        Self { abi, ..self }
    }

    pub fn cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    pub fn gpu(self, gpu: Gpu) -> Self {
        Self { gpu, ..self }
    }

    pub fn checked(self, checked: bool) -> Self {
        Self { checked, ..self }
    }

    pub fn libm(self, libm: bool) -> Self {
        Self { libm, ..self }
    }

    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    pub fn dump(self, folder: impl Into<String>) -> Self {
        Self { dump: Some(folder.into()), ..self }
    }

    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    pub fn collectives(self, collectives: bool) -> Self {
        Self { collectives, ..self }
    }

    pub fn fuse_bytes(self, fuse_bytes: u32) -> Self {
        Self { fuse_bytes, ..self }
    }
}

/// One option as a pass pipeline spells it.
pub struct Spelling {
    pub name: &'static str,
    pub description: &'static str,
    pub initial: &'static str,
    pub get: fn(&Options) -> String,
    pub set: fn(&mut Options, &str) -> Result<(), String>,
}

pub const PLATFORM: Spelling = Spelling {
    name: "platform",
    description: "Where the module will run: cpu (the default) or cuda",
    initial: "cpu",
    get: |options| options.platform.to_string(),
    set: |options, text| one_of(Platform::ALL, text).map(|platform| options.platform = platform),
};

pub const ABI: Spelling = Spelling {
    name: "abi",
    description: "XLA's calling convention: ffi (the default) or legacy",
    initial: "ffi",
    get: |options| options.abi.to_string(),
    set: |options, text| one_of(Abi::ALL, text).map(|abi| options.abi = abi),
};

pub const CPU: Spelling = Spelling {
    name: "cpu",
    description: "The CPU to compile kernels for: auto (the default; this machine's x86-64 level), native, aarch64, or a name such as x86-64-v2",
    initial: "auto",
    get: |options| options.cpu.to_string(),
    set: |options, text| text.parse().map(|cpu| options.cpu = cpu),
};

pub const GPU: Spelling = Spelling {
    name: "gpu",
    description: "What to compile CUDA C++ to: auto (the default; PTX for Turing and later), or a cubin for a GPU such as sm_90",
    initial: "auto",
    get: |options| options.gpu.to_string(),
    set: |options, text| text.parse().map(|gpu| options.gpu = gpu),
};

pub const CHECKED: Spelling = Spelling {
    name: "checked",
    description: "Check the accesses and divisions of every kernel.func: true or false (the default)",
    initial: "false",
    get: |options| options.checked.to_string(),
    set: |options, text| switch(text).map(|checked| options.checked = checked),
};

pub const LIBM: Spelling = Spelling {
    name: "libm",
    description: "Give every kernel.func the C library's math functions: true or false (the default)",
    initial: "false",
    get: |options| options.libm.to_string(),
    set: |options, text| switch(text).map(|libm| options.libm = libm),
};

pub const OPTIMIZE: Spelling = Spelling {
    name: "optimize",
    description: "Fuse and tile the dense loops of every kernel.func: true (the default) or false",
    initial: "true",
    get: |options| options.optimize.to_string(),
    set: |options, text| switch(text).map(|optimize| options.optimize = optimize),
};

pub const DUMP: Spelling = Spelling {
    name: "dump",
    description: "A folder for each kernel.func's MLIR, LLVM IR and assembly, and a report on its loops; the default is $HLOLINK_KERNEL_DUMP",
    initial: "",
    get: |options| options.dump.clone().unwrap_or_default(),
    set: |options, text| {
        options.dump = (!text.is_empty()).then(|| text.into());
        Ok(())
    },
};

pub const FUSE: Spelling = Spelling {
    name: "fuse",
    description: "Run --mpi-fuse-allreduce and --mpi-batch-messages: true (the default) or false",
    initial: "true",
    get: |options| options.fuse.to_string(),
    set: |options, text| switch(text).map(|fuse| options.fuse = fuse),
};

pub const FUSE_BYTES: Spelling = Spelling {
    name: "fuse-bytes",
    description: "The most bytes in a fused allreduce; the default is 1048576",
    initial: "1048576",
    get: |options| options.fuse_bytes.to_string(),
    set: |options, text| {
        text.parse()
            .ok()
            .map(|bytes| options.fuse_bytes = bytes)
            .ok_or(format!("must be a number below 2^32, got '{text}'"))
    },
};

pub const COLLECTIVES: Spelling = Spelling {
    name: "collectives",
    description: "Run --stablehlo-collectives-to-mpi: true or false (the default)",
    initial: "false",
    get: |options| options.collectives.to_string(),
    set: |options, text| switch(text).map(|collectives| options.collectives = collectives),
};

/// A bare name is on, as for upstream's passes.
fn switch(text: &str) -> Result<bool, String> {
    match text {
        "" | "1" => Ok(true),
        "0" => Ok(false),
        _ => one_of(&[true, false], text),
    }
}

fn one_of<T: FromStr + Display>(all: &[T], text: &str) -> Result<T, String> {
    text.parse().map_err(|_| {
        let names: Vec<_> = all.iter().map(T::to_string).collect();
        format!("must be {}, got '{text}'", names.join(" or "))
    })
}
