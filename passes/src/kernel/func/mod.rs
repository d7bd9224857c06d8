//! Compiles a `kernel.func`, for one call's shapes, to an object with an `hlolink_kernel` in it, or to PTX.
//!
//! The body is copied into a context of its own, and goes through these modules in turn: `extract`,
//! `specialise`, `tensors`, for a CPU `dense`, `checks`, and `cpu` or `gpu`. Those two end in `allocations`,
//! `convert`, `glue` and `llvm`.

mod aliases;
mod allocations;
mod bf16;
mod checks;
mod convert;
mod cost;
mod cpu;
mod dense;
mod dump;
mod expand;
mod extract;
mod flatten;
mod generic;
mod glue;
pub mod gpu;
mod llvm;
mod math;
mod memory;
mod named;
mod parallel;
mod reductions;
mod specialise;
mod streaming;
mod tensors;
mod trips;
mod unit;

use std::cell::RefCell;
use std::rc::Rc;

use hlolink_cache::Cache;
use hlolink_contract::Platform;
use hlolink_dialect::ir::{Error, Op};
use hlolink_dialect::ops::KernelFunc;
use melior::diagnostic::DiagnosticSeverity;
use melior::ir::operation::OperationLike;
pub use specialise::Specialisation;

use self::dump::Dump;
use self::extract::Extract;
use self::unit::{Outcome, Unit};
use super::cuda::toolkit;
use crate::symbols::Symbols;
use crate::{Options, context};

/// For CUDA it gives a packed [`gpu::Program`].
pub fn compile<'c>(
    op: Op<'c>,
    kernel: &KernelFunc<'c>,
    specialisation: &Specialisation,
    symbols: &Symbols<'c>,
    options: &Options,
    cache: &Cache,
) -> Result<Vec<u8>, Error<'c>> {
    let options = options
        .clone()
        .checked(kernel.checked || options.checked)
        .libm(kernel.libm || options.libm);
    let extract = Extract::of(op, symbols, options.checked)?;
    let key = match options.platform {
        Platform::Cpu => {
            super::cpu_key(kernel.name, &options.cpu).with(llvm::cpu::tuning(&options.cpu))
        }
        Platform::Cuda => {
            super::key(kernel.name).with("cuda").with(toolkit::libdevice().unwrap_or_default())
        }
    };
    let Options { checked, libm, optimize, .. } = options;
    let key = key.with(llvm::version()).with(&extract.bytecode).with(extract.sites.join("\n"));
    let key = key.with(format!("{specialisation:?} {checked} {libm} {optimize}"));

    let make = |dump: Option<Dump>| {
        let first_error = Rc::new(RefCell::new(None));
        let sink = first_error.clone();
        let context = context::new(move |diagnostic| {
            if matches!(diagnostic.severity(), DiagnosticSeverity::Error) {
                let origin = extract::origin(diagnostic.location());
                sink.borrow_mut().get_or_insert((origin, context::message(&diagnostic)));
            }
        });
        let built = Unit::parse(&context, &extract.bytecode).and_then(|unit| {
            unit.dump.replace(dump);
            let code = build(&unit, kernel.name, specialisation, &extract.sites, &options)?;
            Ok((code, unit.dump.take()))
        });
        built.map_err(|failure| {
            failure.report();
            let (origin, message) = first_error.take().unwrap_or((None, "a pass failed".into()));
            let location = origin.and_then(|origin| extract.locations.get(origin).copied());
            let message =
                format!("cannot compile @{} for {specialisation}: {message}", kernel.name);
            Error::at(location.unwrap_or(op.location()), message)
        })
    };
    let Some(folder) = dump::folder(&options) else {
        return cache.get_or_make(&key, || make(None).map(|(code, _)| code));
    };
    let (code, dump) = make(Some(Dump::default()))?;
    let title = format!("@{} for {specialisation}, on {}", kernel.name, options.platform);
    let written = dump.unwrap_or_default().write(
        &folder,
        kernel.name,
        &title,
        &extract.bytecode,
        &extract.locations,
    );
    written.map(|()| code).map_err(|fault| Error::new(op, fault))
}

fn build<'c>(
    unit: &Unit<'c>,
    name: &str,
    specialisation: &Specialisation,
    sites: &[String],
    options: &Options,
) -> Outcome<'c, Vec<u8>> {
    specialise::run(unit, specialisation)?;
    tensors::bufferize(unit, specialisation.inputs)?;
    convert::to_generic_ops(unit)?;
    match options.platform {
        // The checks are of the accesses that the body has.
        Platform::Cpu if options.checked || !options.optimize => {}
        Platform::Cpu => dense::optimise(unit, &options.cpu)?,
        Platform::Cuda => gpu::prepare(unit)?,
    }
    convert::to_loops(unit)?;
    checks::at_compile_time(unit, specialisation.inputs)?;
    if options.checked {
        checks::at_run_time(unit)?;
    }
    unit.run("canonicalize,cse")?;
    reductions::allow_any_order(unit.module());
    match options.platform {
        Platform::Cpu => cpu::build(unit, specialisation, sites, &options.cpu, options.libm),
        Platform::Cuda => {
            gpu::build(unit, name, specialisation, sites).map(|program| program.pack())
        }
    }
}
