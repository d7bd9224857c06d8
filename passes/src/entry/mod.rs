//! Makes a module ready for a host that passes only tensors.

#![forbid(unsafe_code)]

mod depth;
mod graph;
mod refusals;
mod side;

use hlolink_contract::{Target, TensorType};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Type};

pub use self::graph::CallGraph;
pub use self::side::Side;
use crate::calls::symbol_name;
use crate::rewriter::Rewriter;
use crate::{Options, build, custom_call, text};

/// A lowered module whose `@main` takes and returns only tensors.
#[derive(Clone, Debug)]
pub struct Program {
    /// The module's text, with source locations.
    pub text: String,
    pub arguments: Vec<TensorType>,
    pub results: Vec<TensorType>,
    /// The hlolink targets that the module calls.
    pub targets: Vec<Target>,
}

/// Upgrades and lowers a source if it needs it, and supplies and drops any tokens in the signature of `@main`.
/// Messages call the source `name`.
pub fn prepare(source: &[u8], name: &str, options: &Options) -> Result<Program, text::Error> {
    text::with_parsed(source, name, |parsed| {
        parsed.run(crate::Pass::Upgrade, options)?;
        parsed.lower(options)?;
        parsed.edit(program)
    })
}

/// The function of this name, which must have a body.
pub fn find<'c>(module: Op<'c>, name: &str) -> Result<Op<'c>, Error<'c>> {
    let functions: Vec<_> = graph::functions_in(module)
        .filter(|&function| structure::blocks(function).next().is_some())
        .collect();
    if let Some(&found) = functions.iter().find(|&&op| symbol_name(op) == Some(name.as_bytes())) {
        return Ok(found);
    }
    let is_public = |function: &Op<'c>| {
        attributes::get(*function, "sym_visibility").and_then(attributes::as_str) != Some("private")
    };
    let public: Vec<_> = functions
        .into_iter()
        .filter(is_public)
        .map(|op| format!("@{}", String::from_utf8_lossy(symbol_name(op).unwrap_or_default())))
        .collect();
    let mut message = format!("has no function @{name} to run");
    if !public.is_empty() {
        message += &format!("; --entry can name one of {}", public.join(", "));
    }
    Err(Error::new(module, message))
}

/// Leaves only what `@main` reaches, in a form that XLA can read without crashing.
pub fn ready_for_xla<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<(), Error<'c>> {
    let graph = CallGraph::of(module, find(module, "main")?)?;
    refusals::check_self_contained(&graph)?;
    graph.erase_unreached(module, rewriter);
    depth::make_shallow(graph, rewriter)
}

fn program<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<Program, Error<'c>> {
    let main = find(module, "main")?;
    let [inputs, outputs] = Side::both(main);
    let (arguments, results) = (inputs.tensor_types(main)?, outputs.tensor_types(main)?);
    ready_for_xla(module, rewriter)?;
    refusals::check_one_device(module)?;
    wrap(main, &inputs, &outputs);

    let mut targets = Vec::new();
    structure::walk(module, &mut |op| {
        let new = custom_call::target(op).filter(|target| !targets.contains(target));
        targets.extend(new);
    });
    Ok(Program { text: text::print_with_locations(module)?, arguments, results, targets })
}

/// Renames `main`, and calls it from a new `@main` that has no tokens. That also has none of the
/// attributes, such as `mhlo.layout_mode`, that would ask the host for anything but row-major arrays.
fn wrap<'c>(main: Op<'c>, inputs: &Side<'c>, outputs: &Side<'c>) {
    const INNER: &str = "hlolink.main";
    let context = main.context();
    attributes::set(main, "sym_name", attributes::string(context, INNER));
    attributes::set(main, "sym_visibility", attributes::string(context, "private"));
    let signature =
        types::function(context, &inputs.tensors(&inputs.types), &outputs.tensors(&outputs.types));
    let named = [
        ("sym_name", attributes::string(context, "main")),
        ("function_type", TypeAttribute::new(signature).into()),
    ];
    let (_, end) = build::with_body(main, "func.func", &[], &[], &named, "func.return");
    let block = end.block().expect("it was made in a block");
    let argument = |(&r#type, &is_token): (&Type<'c>, &bool)| match types::shape(r#type) {
        _ if !is_token => block.add_argument(r#type, main.location()),
        Some((_, element)) => build::constant(end, attributes::tensor(&[0], element, &[])),
        None => build::value(end, "stablehlo.create_token", &[], r#type, &[]),
    };
    let operands: Vec<_> = inputs.types.iter().zip(&inputs.is_token).map(argument).collect();
    let call = build::insert(
        end,
        "func.call",
        &operands,
        &outputs.types,
        &[("callee", attributes::symbol(context, INNER.as_bytes()))],
    );
    structure::set_operands(end, &outputs.tensors(&structure::results(call)));
}
