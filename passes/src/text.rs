//! Lowers text in a context of its own, and collects the diagnostics.

use std::cell::RefCell;
use std::rc::Rc;

use hlolink_dialect::ir::{self, Op};
use melior::Context;
use melior::pass::PassManager;

use crate::messages::describe;
use crate::rewriter::Rewriter;
use crate::{Options, add_lowering, context, source};

/// Why a source could not be lowered: its diagnostics, each as `file:line:column: error: ...`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Parses a module, runs `--hlolink-lower` on it, and prints it. Messages call the source `<string>`.
pub fn lower(source: &str, options: &Options) -> Result<String, Error> {
    with_lowered(source.as_bytes(), "<string>", &[], options, |module, _| {
        Ok(portable(&module.to_string()))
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

/// Runs the `first` passes on a source, lowers it, and hands the module to `then`.
pub(crate) fn with_lowered<T>(
    source: &[u8],
    name: &str,
    first: &[crate::Pass],
    options: &Options,
    then: impl for<'c> FnOnce(Op<'c>, &Rewriter) -> Result<T, ir::Error<'c>>,
) -> Result<T, Error> {
    let mut text = source.to_vec();
    source::prepare(&mut text).map_err(|fault| Error(format!("{name}{fault}")))?;
    let messages = Rc::new(RefCell::new(Vec::new()));
    let (sink, fallback) = (messages.clone(), name.to_owned());
    let context =
        context::new(move |diagnostic| sink.borrow_mut().push(describe(&diagnostic, &fallback)));

    let run = || {
        let mut module = context::parse(&context, &text, name)?;
        let manager = PassManager::new(&context);
        first.iter().for_each(|pass| manager.add_pass(pass.create(options)));
        add_lowering(&manager, options);
        manager.run(&mut module).ok()?;
        // SAFETY: `then` can return no handle, and the module and its context outlive both of these.
        let (top, rewriter) =
            unsafe { (Op::from_raw(module.as_operation().to_raw()), Rewriter::new()) };
        then(top, &rewriter).map_err(ir::Error::emit).ok()
    };
    run().ok_or_else(|| Error(messages.borrow().join("\n")))
}

pub(crate) fn portable(printed: &str) -> String {
    String::from_utf8_lossy(&source::portable(printed.as_bytes())).into()
}
