//! Lowers text in a context of its own, and collects the diagnostics.

use std::cell::RefCell;
use std::rc::Rc;

use hlolink_dialect::ir::{self, Op};
use melior::Context;
use melior::ir::Module;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::pass::PassManager;

use crate::messages::describe;
use crate::rewriter::Rewriter;
use crate::{Options, Pass, add_lowering, context, source};

/// Why a source could not be lowered: its diagnostics, each as `file:line:column: error: ...`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Parses a module, runs `--hlolink-lower` on it, and prints it. Messages call the source `<string>`.
pub fn lower(source: &str, options: &Options) -> Result<String, Error> {
    with_parsed(source.as_bytes(), "<string>", |parsed| {
        parsed.lower(options)?;
        parsed.edit(|module, _| Ok(portable(&module.to_string())))
    })
}

/// Parses a source in the caller's context, only to find its errors. Messages call it `name`.
pub fn check_parses(context: &Context, source: &[u8], name: &str) -> Result<(), Error> {
    let messages = Rc::new(RefCell::new(Vec::new()));
    let (sink, fallback) = (messages.clone(), name.to_owned());
    let handler = context.attach_diagnostic_handler(move |diagnostic| {
        sink.borrow_mut().push(describe(&diagnostic, &fallback));
        true
    });
    let parses = context::parse(context, source, name).is_some();
    context.detach_diagnostic_handler(handler);
    if parses { Ok(()) } else { Err(Error(messages.borrow().join("\n"))) }
}

/// A module in a context of its own. Each step gives `None` once it has reported an error.
pub(crate) struct Parsed<'c> {
    context: &'c Context,
    module: Module<'c>,
}

/// Parses a source, and runs `steps` on it. Messages call the source `name`.
pub(crate) fn with_parsed<T>(
    source: &[u8],
    name: &str,
    steps: impl FnOnce(&mut Parsed<'_>) -> Option<T>,
) -> Result<T, Error> {
    let mut text = source.to_vec();
    source::prepare(&mut text).map_err(|fault| Error(format!("{name}{fault}")))?;
    let messages = Rc::new(RefCell::new(Vec::new()));
    let (sink, fallback) = (messages.clone(), name.to_owned());
    let context =
        context::new(move |diagnostic| sink.borrow_mut().push(describe(&diagnostic, &fallback)));

    let module = context::parse(&context, &text, name);
    let outcome = module.and_then(|module| steps(&mut Parsed { context: &context, module }));
    outcome.ok_or_else(|| Error(messages.borrow().join("\n")))
}

impl Parsed<'_> {
    pub fn run(&mut self, pass: Pass, options: &Options) -> Option<()> {
        let manager = PassManager::new(self.context);
        manager.add_pass(pass.create(options));
        manager.run(&mut self.module).ok()
    }

    /// Runs `--hlolink-lower`.
    pub fn lower(&mut self, options: &Options) -> Option<()> {
        let manager = PassManager::new(self.context);
        add_lowering(&manager, options);
        manager.run(&mut self.module).ok()
    }

    /// Hands the module's op to a function, which may change it.
    pub fn edit<T>(
        &mut self,
        edit: impl for<'c> FnOnce(Op<'c>, &Rewriter) -> Result<T, ir::Error<'c>>,
    ) -> Option<T> {
        // SAFETY: `edit` can return no handle, and the module and its context outlive both of these.
        let (top, rewriter) =
            unsafe { (Op::from_raw(self.module.as_operation().to_raw()), Rewriter::new()) };
        edit(top, &rewriter).map_err(ir::Error::emit).ok()
    }

    /// The module's text, with source locations.
    pub fn print(&mut self) -> Option<String> {
        self.edit(|module, _| print_with_locations(module))
    }
}

pub(crate) fn print_with_locations(module: Op<'_>) -> Result<String, ir::Error<'_>> {
    let flags = OperationPrintingFlags::new().enable_debug_info(true, false);
    match module.to_string_with_flags(flags) {
        Ok(text) => Ok(portable(&text)),
        Err(_) => Err(ir::Error::new(module, "holds text that is not UTF-8")),
    }
}

fn portable(printed: &str) -> String {
    String::from_utf8_lossy(&source::portable(printed.as_bytes())).into()
}
