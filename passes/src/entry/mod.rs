//! Makes a module ready for a host that passes only tensors.

#![forbid(unsafe_code)]

mod depth;
mod graph;
mod refusals;

use hlolink_contract::{Target, TensorType};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::{Attribute, BlockLike, Type};

use self::graph::CallGraph;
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
    text::with_lowered(source, name, &[crate::Pass::Upgrade], options, program)
}

fn program<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<Program, Error<'c>> {
    let is_main = |&op: &Op<'_>| {
        structure::name(op) == "func.func"
            && crate::calls::symbol_name(op) == Some(b"main")
            && structure::blocks(op).next().is_some()
    };
    let main = structure::blocks(module).flat_map(structure::ops).find(is_main);
    let main = main.ok_or_else(|| Error::new(module, "has no function @main to run"))?;
    let [inputs, outputs] = structure::signature(main);
    let (inputs, outputs) =
        (Side::read(main, inputs, "arg_attrs"), Side::read(main, outputs, "res_attrs"));
    let (arguments, results) =
        (inputs.tensor_types(main, "argument")?, outputs.tensor_types(main, "result")?);
    let graph = CallGraph::of(module, main)?;
    refusals::check(module, &graph)?;
    graph.erase_unreached(module, rewriter);
    depth::make_shallow(graph, rewriter)?;
    wrap(main, &inputs, &outputs);

    let mut targets = Vec::new();
    structure::walk(module, &mut |op| {
        let new = custom_call::target(op).filter(|target| !targets.contains(target));
        targets.extend(new);
    });
    let text =
        module.to_string_with_flags(OperationPrintingFlags::new().enable_debug_info(true, false));
    let text = text.map_err(|_| Error::new(module, "holds text that is not UTF-8"))?;
    Ok(Program { text: text::portable(&text), arguments, results, targets })
}

/// The arguments or the results of `@main`.
struct Side<'c> {
    types: Vec<Type<'c>>,
    is_token: Vec<bool>,
}

impl<'c> Side<'c> {
    fn read(main: Op<'c>, types: Vec<Type<'c>>, described_by: &str) -> Self {
        let described =
            attributes::get(main, described_by).and_then(attributes::as_list).unwrap_or_default();
        // JAX has also exported tokens as empty tensors with this mark.
        let is_marked =
            |entries: &Attribute<'c>| attributes::entry(*entries, "jax.token").is_some();
        let is_token = |(index, &r#type)| {
            types::is_token(r#type)
                || described.get(index).is_some_and(is_marked)
                    && types::static_tensor(r#type).is_ok()
        };
        Self { is_token: types.iter().enumerate().map(is_token).collect(), types }
    }

    fn tensors<T: Copy>(&self, all: &[T]) -> Vec<T> {
        all.iter()
            .zip(&self.is_token)
            .filter(|(_, is_token)| !**is_token)
            .map(|(&item, _)| item)
            .collect()
    }

    fn tensor_types(&self, main: Op<'c>, role: &str) -> Result<Vec<TensorType>, Error<'c>> {
        let check = |(index, r#type)| {
            types::static_tensor(r#type)
                .map_err(|fault| Error::new(main, format!("{role} {index} {fault}")))
        };
        self.tensors(&self.types).into_iter().enumerate().map(check).collect()
    }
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
