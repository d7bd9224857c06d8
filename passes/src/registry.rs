//! The table of passes, and the functions through which cpp/Passes.cpp reaches it.

use std::ffi::c_void;
use std::sync::Once;

use hlolink_dialect::ir::{Error, Op, bytes, guard, string_ref};
use melior::ir::operation::OperationLike;
use melior::pass::{OperationPassManager, PassManager};
use mlir_sys::{MlirOpPassManager, MlirOperation, MlirPass, MlirStringRef};

use crate::options::{
    ABI, CHECKED, COLLECTIVES, CPU, DUMP, FUSE, FUSE_BYTES, GPU, LIBM, OPTIMIZE, Options, PLATFORM,
    Spelling,
};
use crate::rewriter::Rewriter;
use crate::{kernel, mpi};

/// A pass on a `builtin.module`, whose context has been through [`crate::register`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// `--mpi-fuse-allreduce`
    FuseAllreduce,
    /// `--mpi-thread-tokens`
    ThreadTokens,
    /// `--kernel-compile`
    KernelCompile,
    /// `--mpi-to-stablehlo`
    MpiToStablehlo,
    /// `--kernel-to-stablehlo`
    KernelToStablehlo,
    /// `--hlolink-upgrade`
    Upgrade,
    /// `--stablehlo-collectives-to-mpi`
    CollectivesToMpi,
    /// `--mpi-batch-messages`
    BatchMessages,
    /// `--mpi-expand-reducers`
    ExpandReducers,
}

/// Adds the passes of `--hlolink-lower` to a pass manager that runs on modules.
pub fn add_lowering(manager: &PassManager<'_>, options: &Options) {
    lowering(options).for_each(|pass| manager.add_pass(pass));
}

/// Makes the passes' names, and `hlolink-lower`, known to every textual pipeline in this process.
pub fn register_passes() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: C++ copies each definition, and all that one points to is static.
        unsafe {
            Pass::ALL.iter().for_each(|pass| hlolinkRegisterPass(&pass.row().definition()));
            hlolinkRegisterPipeline(&LOWER.definition());
        }
    });
}

/// Lines of help on `hlolink-lower` and each pass.
pub fn describe_passes() -> String {
    let mut text = format!("  --{}\n      {}\n", LOWER.argument, LOWER.description);
    for option in LOWER.options {
        text += &format!("      {:13}{}\n", format!("{}=", option.name), option.description);
    }
    for row in Pass::ALL.map(Pass::row) {
        let options: Vec<_> = row.options.iter().map(|option| option.name).collect();
        let options =
            if options.is_empty() { "".into() } else { format!("  ({})", options.join(", ")) };
        text += &format!("  --{}{options}\n      {}\n", row.argument, row.description);
    }
    text
}

/// Whether `--hlolink-lower` has an option of this name.
pub fn is_lowering_option(name: &str) -> bool {
    LOWER.options.iter().any(|option| option.name == name)
}

impl Pass {
    const ALL: [Self; 9] = [
        Self::CollectivesToMpi,
        Self::FuseAllreduce,
        Self::BatchMessages,
        Self::ExpandReducers,
        Self::ThreadTokens,
        Self::KernelCompile,
        Self::MpiToStablehlo,
        Self::KernelToStablehlo,
        Self::Upgrade,
    ];

    /// The pass, ready for a melior pass manager. It reads only the options that concern it.
    pub fn create(self, options: &Options) -> melior::pass::Pass {
        self.instance(options, false)
    }

    fn instance(self, options: &Options, is_interim: bool) -> melior::pass::Pass {
        let row = self.row();
        let texts: Vec<_> = row.options.iter().map(|option| (option.get)(options)).collect();
        let values: Vec<_> = texts.iter().map(string_ref).collect();
        // SAFETY: C++ copies the definition and a value for each of its options, and hands over a new pass.
        unsafe {
            melior::pass::Pass::from_raw(hlolinkCreatePass(
                &row.definition(),
                values.as_ptr(),
                is_interim,
            ))
        }
    }

    fn row(self) -> &'static Row {
        match self {
            Self::FuseAllreduce => &Row {
                argument: "mpi-fuse-allreduce",
                description: "Merge independent allreduces into one call",
                options: &[FUSE_BYTES],
                run: mpi::fuse,
            },
            Self::BatchMessages => &Row {
                argument: "mpi-batch-messages",
                description: "Merge independent neighbouring messages into one call",
                options: &[],
                run: |module, rewriter, _| mpi::batch_messages(module, rewriter),
            },
            Self::ExpandReducers => &Row {
                argument: "mpi-expand-reducers",
                description: "Replace each op that has a reducer by a loop of messages",
                options: &[],
                run: |module, rewriter, _| mpi::expand_reducers(module, rewriter),
            },
            Self::ThreadTokens => &Row {
                argument: "mpi-thread-tokens",
                description: "Order all communication and side-effecting kernels with one chain of tokens",
                options: &[],
                run: |module, rewriter, _| mpi::thread_tokens(module, rewriter),
            },
            Self::KernelCompile => &Row {
                argument: "kernel-compile",
                description: "Compile or read the kernels that a module calls, and embed them as kernel.binary",
                options: &[PLATFORM, ABI, CPU, GPU, CHECKED, LIBM, OPTIMIZE, DUMP],
                run: kernel::compile,
            },
            Self::MpiToStablehlo => &Row {
                argument: "mpi-to-stablehlo",
                description: "Lower mpi ops to stablehlo.custom_call",
                options: &[PLATFORM, ABI],
                run: mpi::lower,
            },
            Self::KernelToStablehlo => &Row {
                argument: "kernel-to-stablehlo",
                description: "Lower kernel ops to stablehlo.custom_call",
                options: &[PLATFORM, ABI, CPU, GPU, CHECKED, LIBM, OPTIMIZE, DUMP],
                run: kernel::lower,
            },
            Self::CollectivesToMpi => &Row {
                argument: "stablehlo-collectives-to-mpi",
                description: "Rewrite StableHLO's collectives, and a shard_map around them, as one rank's mpi ops",
                options: &[],
                run: |module, rewriter, _| crate::collectives::to_mpi(module, rewriter),
            },
            Self::Upgrade => &Row {
                argument: "hlolink-upgrade",
                description: "Raise other tools' legacy custom calls to mpi and kernel ops",
                options: &[],
                run: |module, rewriter, _| crate::upgrade::upgrade(module, rewriter),
            },
        }
    }
}

static LOWER: Row = Row {
    argument: "hlolink-lower",
    description: "Lower mpi and kernel ops to ordered stablehlo.custom_call ops",
    options: &[
        PLATFORM,
        ABI,
        CPU,
        GPU,
        CHECKED,
        LIBM,
        OPTIMIZE,
        DUMP,
        FUSE,
        FUSE_BYTES,
        COLLECTIVES,
    ],
    // A pipeline never runs: `hlolink_pipeline_build` puts its passes in its place.
    run: |_, _, _| Ok(()),
};

fn lowering(options: &Options) -> impl Iterator<Item = melior::pass::Pass> {
    let interim =
        [Pass::ExpandReducers, Pass::ThreadTokens, Pass::KernelCompile, Pass::MpiToStablehlo]
            .map(|pass| pass.instance(options, true));
    let fusion: &[_] = if options.fuse { &[Pass::FuseAllreduce, Pass::BatchMessages] } else { &[] };
    let fusion: Vec<_> = fusion.iter().map(|pass| pass.instance(options, true)).collect();
    // This one is verified, since its input's types are the user's.
    let import = options.collectives.then(|| Pass::CollectivesToMpi.create(options));
    import.into_iter().chain(fusion).chain(interim).chain([Pass::KernelToStablehlo.create(options)])
}

struct Row {
    argument: &'static str,
    description: &'static str,
    options: &'static [Spelling],
    run: for<'c> fn(Op<'c>, &Rewriter, &Options) -> Result<(), Error<'c>>,
}

/// This and `RawOption` mirror the structs in cpp/Passes.cpp.
#[repr(C)]
struct Definition {
    row: *const c_void,
    argument: MlirStringRef,
    description: MlirStringRef,
    options: [RawOption; MOST_OPTIONS],
    option_count: usize,
}

type RawOption = [MlirStringRef; 3];

const MOST_OPTIONS: usize = 11;

impl Row {
    fn definition(&'static self) -> Definition {
        let mut options = [[string_ref(""); 3]; MOST_OPTIONS];
        for (index, option) in self.options.iter().enumerate() {
            options[index] = [option.name, option.description, option.initial].map(string_ref);
        }
        Definition {
            row: std::ptr::from_ref(self).cast(),
            argument: string_ref(self.argument),
            description: string_ref(self.description),
            options,
            option_count: self.options.len(),
        }
    }

    /// # Safety
    /// `values` must point to one live string for each of the row's options.
    unsafe fn read(&self, values: *const MlirStringRef) -> Result<Options, String> {
        let mut options = Options::default();
        for (index, option) in self.options.iter().enumerate() {
            // SAFETY: the caller's promise.
            let text = String::from_utf8_lossy(unsafe { bytes(*values.add(index)) });
            (option.set)(&mut options, &text)
                .map_err(|fault| format!("{}: '{}' {fault}", self.argument, option.name))?;
        }
        Ok(options)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_pass_check(
    row: &Row,
    values: *const MlirStringRef,
    fail: unsafe extern "C" fn(MlirStringRef, *mut c_void),
    handler: *mut c_void,
) -> bool {
    // SAFETY: C++ passes the row's values, and the handler that goes with `fail`.
    unsafe { row.read(values).map_err(|message| fail(string_ref(&message), handler)).is_ok() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_pass_run(
    row: &Row,
    values: *const MlirStringRef,
    module: MlirOperation,
) -> bool {
    // SAFETY: C++ passes the row's values, and the module that the pass owns while it runs.
    let (options, module) = unsafe { (row.read(values), Op::from_raw(module)) };
    guard(module, || {
        if !hlolink_dialect::is_registered(module.context()) {
            let mend = "pass --load-dialect-plugin to mlir-opt, or call hlolink_passes::register";
            return Err(Error::new(
                module,
                format!("is in a context that lacks hlolink's dialects; {mend}"),
            ));
        }
        let options = options.map_err(|message| Error::new(module, message))?;
        // SAFETY: a pass returns no handle, and the context outlives this call.
        let rewriter = unsafe { Rewriter::new() };
        (row.run)(module, &rewriter, &options)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_pipeline_build(
    row: &Row,
    values: *const MlirStringRef,
    into: MlirOpPassManager,
) {
    // SAFETY: C++ passes the row's values, which it has checked, and a live pass manager.
    let (options, into) =
        unsafe { (row.read(values).unwrap_or_default(), OperationPassManager::from_raw(into)) };
    lowering(&options).for_each(|pass| into.add_pass(pass));
}

unsafe extern "C" {
    fn hlolinkCreatePass(
        definition: &Definition,
        values: *const MlirStringRef,
        is_interim: bool,
    ) -> MlirPass;
    fn hlolinkRegisterPass(definition: &Definition);
    fn hlolinkRegisterPipeline(definition: &Definition);
}
