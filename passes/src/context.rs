//! A context of our own, for text that we parse ourselves.

use hlolink_dialect::ir::string_ref;
use melior::Context;
use melior::diagnostic::Diagnostic;
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use mlir_sys::{MlirContext, MlirModule, MlirStringRef};

/// A context with every dialect. It has no threads, so it reports diagnostics on the caller's.
pub fn new(mut report: impl FnMut(Diagnostic<'_>) + 'static) -> Context {
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    let context = Context::new_with_registry(&registry, false);
    hlolink_dialect::register(&context).expect("a new context has loaded no dialect");
    context.attach_diagnostic_handler(move |diagnostic| {
        report(diagnostic);
        true
    });
    context
}

/// Parses text or bytecode. Locations call it `name`, and errors go to the context.
pub fn parse<'c>(context: &'c Context, source: &[u8], name: &str) -> Option<Module<'c>> {
    let text = [source, b"\0"].concat();
    // SAFETY: the text ends in the NUL that MLIR's lexer needs, and null stands for an error.
    unsafe {
        let text = string_ref(&text[..source.len()]);
        Module::from_option_raw(hlolinkParseModule(context.to_raw(), text, string_ref(name)))
    }
}

/// A diagnostic's message. Displaying one that is not UTF-8 fails, and `format!` would panic on that.
pub fn message(diagnostic: &Diagnostic<'_>) -> String {
    let mut text = String::new();
    _ = std::fmt::Write::write_fmt(&mut text, format_args!("{diagnostic}"));
    text
}

unsafe extern "C" {
    fn hlolinkParseModule(
        context: MlirContext,
        text: MlirStringRef,
        name: MlirStringRef,
    ) -> MlirModule;
}
