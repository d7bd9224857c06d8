//! Lowers text in a context of its own, and collects the diagnostics.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use hlolink_dialect::ir::{self, Op, string_ref};
use melior::Context;
use melior::diagnostic::Diagnostic;
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::pass::PassManager;
use mlir_sys::{MlirContext, MlirModule, MlirStringRef};

use crate::{Options, add_lowering, site, source};

/// Why a source could not be lowered: its diagnostics, each as `file:line:column: error: ...`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Parses a module, runs `--hlolink-lower` on it, and prints it. Messages call the source `<string>`.
pub fn lower(source: &str, options: &Options) -> Result<String, Error> {
    with_lowered(source.as_bytes(), "<string>", &[], options, |module| {
        Ok(portable(&module.to_string()))
    })
}

/// Runs the `first` passes on a source, lowers it, and hands the module to `then`.
pub(crate) fn with_lowered<T>(
    source: &[u8],
    name: &str,
    first: &[crate::Pass],
    options: &Options,
    then: impl for<'c> FnOnce(Op<'c>) -> Result<T, ir::Error<'c>>,
) -> Result<T, Error> {
    let mut text = source.to_vec();
    source::prepare(&mut text).map_err(|fault| Error(format!("{name}{fault}")))?;
    text.push(0);
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    // With no threads of its own, the context reports diagnostics on this one.
    let context = Context::new_with_registry(&registry, false);
    crate::register(&context).map_err(|fault| Error(fault.to_string()))?;
    let messages = Rc::new(RefCell::new(Vec::new()));
    let (sink, fallback) = (messages.clone(), name.to_owned());
    context.attach_diagnostic_handler(move |diagnostic| {
        sink.borrow_mut().push(describe(&diagnostic, &fallback));
        true
    });

    let run = || {
        // SAFETY: the text ends in the NUL that MLIR's lexer needs, and null stands for an error.
        let mut module = unsafe {
            Module::from_option_raw(hlolinkParseModule(
                context.to_raw(),
                string_ref(&text[..text.len() - 1]),
                string_ref(name),
            ))?
        };
        let manager = PassManager::new(&context);
        first.iter().for_each(|pass| manager.add_pass(pass.create(options)));
        add_lowering(&manager, options);
        manager.run(&mut module).ok()?;
        // SAFETY: `module` outlives the handle, which `then` cannot return.
        then(unsafe { Op::from_raw(module.as_operation().to_raw()) }).map_err(ir::Error::emit).ok()
    };
    run().ok_or_else(|| Error(messages.borrow().join("\n")))
}

pub(crate) fn portable(printed: &str) -> String {
    String::from_utf8_lossy(&source::portable(printed.as_bytes())).into()
}

fn describe(diagnostic: &Diagnostic<'_>, fallback: &str) -> String {
    let place = site::position(diagnostic.location()).filter(|&(_, line, _)| line > 0);
    let place = place
        .map_or_else(|| fallback.into(), |(file, line, column)| format!("{file}:{line}:{column}"));
    let severity = format!("{:?}", diagnostic.severity()).to_lowercase();
    // Displaying a message that is not UTF-8 fails, and `format!` would panic on that.
    let mut line = format!("{place}: {severity}: ");
    _ = write!(line, "{diagnostic}");
    line
}

unsafe extern "C" {
    fn hlolinkParseModule(
        context: MlirContext,
        text: MlirStringRef,
        name: MlirStringRef,
    ) -> MlirModule;
}
