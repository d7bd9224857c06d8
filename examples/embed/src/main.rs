//! Lowers standard input for CUDA, with one of upstream's passes in the same pipeline.

#![forbid(unsafe_code)]

use anyhow::Context as _;
use hlolink_passes::{Options, Platform};
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::pass::{PassManager, transform};
use melior::{Context, utility};

fn main() -> anyhow::Result<()> {
    let registry = DialectRegistry::new();
    utility::register_all_dialects(&registry);
    let context = Context::new();
    context.append_dialect_registry(&registry);
    // Before anything is loaded, so that hlolink's `mpi` takes the place of upstream's.
    hlolink_passes::register(&context)?;
    context.load_all_available_dialects();

    let source = std::io::read_to_string(std::io::stdin())?;
    let mut module = Module::parse(&context, &source).context("cannot parse the module")?;
    let manager = PassManager::new(&context);
    manager.add_pass(transform::create_inliner());
    hlolink_passes::add_lowering(&manager, &Options::default().platform(Platform::Cuda));
    manager.run(&mut module)?;
    print!("{}", module.as_operation());
    Ok(())
}
