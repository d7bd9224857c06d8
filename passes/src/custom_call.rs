//! Writes a call of the contract as a `stablehlo.custom_call`, in either ABI.

#![forbid(unsafe_code)]

use std::collections::HashMap;

use hlolink_contract::{Abi, Action, Call, Platform, Target, TensorType, Value, legacy, limits};
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use hlolink_dialect::ops::{Buffers, Tensor};
use melior::ContextRef;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, ValueLike};

use crate::rewriter::Rewriter;
use crate::site::site;
use crate::{Options, build, label};

pub const NAME: &str = "stablehlo.custom_call";

/// What an op lowers to.
pub struct CustomCall<'a, 'c> {
    pub action: Action<'a>,
    /// A kernel's name, for messages to give after the source position.
    pub callee: Option<&'a [u8]>,
    pub buffers: &'a Buffers<'c>,
    /// A list of bytes that the call gets as a further result, and the program does not see.
    pub scratch: Option<TensorType>,
    /// Minor-to-major orders for the first operands and results. The others are row-major.
    pub operand_layouts: Vec<Vec<i64>>,
    pub result_layouts: Vec<Vec<i64>>,
    /// The `(result, operand)` pairs that share a buffer.
    pub aliases: Vec<(usize, usize)>,
}

/// The target of a custom call, if it is one of hlolink's.
pub fn target(op: Op<'_>) -> Option<Target> {
    Target::parse(target_name(op)?)
}

pub fn target_name<'c>(op: Op<'c>) -> Option<&'c str> {
    (structure::name(op) == NAME).then_some(())?;
    attributes::as_str(attributes::get(op, "call_target_name")?)
}

pub struct Emitter<'a, 'c> {
    context: ContextRef<'c>,
    options: &'a Options,
    rewriter: &'a Rewriter,
    /// Alias attributes are made by parsing, which is slow, and few are distinct.
    aliases: HashMap<(Option<usize>, usize), Attribute<'c>>,
}

impl<'a, 'c> Emitter<'a, 'c> {
    pub fn new(context: ContextRef<'c>, rewriter: &'a Rewriter, options: &'a Options) -> Self {
        Self { context, options, rewriter, aliases: HashMap::new() }
    }

    /// Replaces `op` by the custom call, whose buffers were read from it.
    pub fn replace(&mut self, op: Op<'c>, call: &CustomCall<'_, 'c>) -> Result<(), Error<'c>> {
        let (context, buffers) = (self.context, call.buffers);
        // By now a kernel's constants and code are operands too.
        buffers.check_limits(op)?;
        let target =
            Target { platform: self.options.platform, abi: self.options.abi, op: call.action.op() };
        let mut named = vec![
            ("call_target_name", attributes::string(context, &target.to_string())),
            ("api_version", attributes::int(context, 32, target.abi.api_version().into())),
        ];
        let (mut operands, mut operand_layouts) = (Vec::new(), Vec::new());

        let mut site = site(op.location());
        site.extend(call.callee.map(|name| format!(" (@{})", String::from_utf8_lossy(name))));
        let parameters = Call { site: &site, action: call.action };
        match (target.abi, target.platform) {
            (Abi::Ffi, _) => named.push(("backend_config", self.dictionary(&parameters))),
            (Abi::Legacy, Platform::Cuda) => {
                named.push((
                    "backend_config",
                    attributes::string(context, &descriptor(op, &parameters, call)?),
                ));
            }
            (Abi::Legacy, Platform::Cpu) => {
                let text = descriptor(op, &parameters, call)?;
                let length = attributes::tensor(
                    &[],
                    types::unsigned(context, 32),
                    &(text.len() as u32).to_ne_bytes(),
                );
                let bytes = attributes::byte_tensor(context, text.as_bytes());
                let leading: [_; legacy::LEADING_OPERANDS] = [length, bytes];
                operands.extend(leading.map(|value| build::constant(op, value)));
                operand_layouts.extend([self.layout(&[]), self.layout(&[0])]);
            }
        }

        let leading = operands.len();
        operands.extend(buffers.operands.iter().map(|tensor| tensor.value).chain(buffers.token));
        operand_layouts.extend(self.layouts(&buffers.operands, &call.operand_layouts));
        let mut result_layouts = self.layouts(&buffers.results, &call.result_layouts);
        let mut results: Vec<_> = op.results().map(|result| result.r#type()).collect();
        if let Some(scratch) = &call.scratch {
            results.insert(
                buffers.results.len(),
                types::tensor(&scratch.dims, types::unsigned(context, 8)),
            );
            result_layouts.push(self.layout(&[0]));
        }
        if buffers.token.is_some() {
            named.push(("has_side_effect", attributes::boolean(context, true)));
            operand_layouts.push(self.layout(&[]));
            result_layouts.push(self.layout(&[]));
        }
        named.push(("operand_layouts", attributes::list(context, &operand_layouts)));
        named.push(("result_layouts", attributes::list(context, &result_layouts)));
        if !call.aliases.is_empty() {
            // XLA sees several results as a tuple, and one as itself.
            let is_tuple = results.len() > 1;
            let alias = |&(result, operand): &(usize, usize)| {
                self.alias(is_tuple.then_some(result), leading + operand)
            };
            named.push((
                "output_operand_aliases",
                attributes::list(context, &call.aliases.iter().map(alias).collect::<Vec<_>>()),
            ));
        }

        let new = build::insert(op, NAME, &operands, &results, &named);
        match call.action {
            Action::Mpi(mpi) => label::set(new, mpi.op.into()),
            Action::Kernel(kernel) => label::set(new, kernel.symbol),
        }
        for (name, value) in attributes::discardable(op) {
            attributes::set(new, name.as_string_ref().as_str().unwrap_or_default(), value);
        }
        let mut results = structure::results(new);
        if call.scratch.is_some() {
            results.remove(buffers.results.len());
        }
        self.rewriter.replace(op, &results);
        Ok(())
    }

    /// The list of default layouts for these tensors.
    pub fn row_major(&self, tensors: &[Val<'c>]) -> Attribute<'c> {
        let layout = |r#type| {
            self.layout(
                &types::static_tensor(r#type).map(|r#type| r#type.row_major()).unwrap_or_default(),
            )
        };
        attributes::list(
            self.context,
            &structure::types(tensors).into_iter().map(layout).collect::<Vec<_>>(),
        )
    }

    fn dictionary(&self, call: &Call<'_>) -> Attribute<'c> {
        let attribute = |value| match value {
            Value::Int(value) => attributes::int(self.context, 64, value),
            Value::Text(text) => attributes::string(self.context, text),
            Value::Ints(values) => attributes::i64_array(self.context, values),
        };
        let entries: Vec<_> =
            call.encode_typed().into_iter().map(|(name, value)| (name, attribute(value))).collect();
        attributes::dictionary(self.context, &entries)
    }

    fn layouts(&self, tensors: &[Tensor<'c>], given: &[Vec<i64>]) -> Vec<Attribute<'c>> {
        let layout = |(index, tensor): (usize, &Tensor<'c>)| match given.get(index) {
            Some(order) => self.layout(order),
            None => self.layout(&tensor.r#type.row_major()),
        };
        tensors.iter().enumerate().map(layout).collect()
    }

    fn layout(&self, order: &[i64]) -> Attribute<'c> {
        attributes::i64_tensor(&[order.len() as i64], types::index(self.context), order)
    }

    fn alias(&mut self, result: Option<usize>, operand: usize) -> Attribute<'c> {
        *self.aliases.entry((result, operand)).or_insert_with(|| {
            let result = result.map(|index| index.to_string()).unwrap_or_default();
            let text = format!(
                "#stablehlo.output_operand_alias<output_tuple_indices = [{result}], operand_index = {operand}, \
                 operand_tuple_indices = []>"
            );
            attributes::parse(self.context, &text).expect("registration loads stablehlo")
        })
    }
}

fn descriptor<'c>(
    op: Op<'c>,
    call: &Call<'_>,
    CustomCall { buffers, scratch, .. }: &CustomCall<'_, '_>,
) -> Result<String, Error<'c>> {
    let types = |tensors: &[Tensor<'_>]| {
        tensors.iter().map(|tensor| tensor.r#type.clone()).collect::<Vec<TensorType>>()
    };
    let text = legacy::encode(
        call,
        &types(&buffers.operands),
        &[&types(&buffers.results), scratch.as_slice()].concat(),
        buffers.token.is_some(),
    );
    limits::check_descriptor(text.as_bytes()).map_err(|fault| Error::new(op, fault.to_string()))?;
    Ok(text)
}
