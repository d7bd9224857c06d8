//! Checks `kernel.func`, and whether a call fits one.

#![forbid(unsafe_code)]

use hlolink_contract::{DType, Kind, TensorType};
use melior::ir::{Type, TypeLike, ValueLike};

use super::{KernelCall, flag, missing, text};
use crate::ir::{Error, Op, attributes, structure, types};

/// A valid `kernel.func`.
#[derive(Debug)]
pub struct KernelFunc<'c> {
    pub name: &'c str,
    pub inputs: Vec<Parameter<'c>>,
    pub outputs: Vec<Parameter<'c>>,
    pub checked: bool,
}

#[derive(Clone, Debug)]
pub struct Parameter<'c> {
    pub r#type: Type<'c>,
    /// A memref's dimensions, of which a dynamic one is negative. A number has none.
    pub dims: Option<Vec<i64>>,
    /// `None` for a number of type `index`.
    pub dtype: Option<DType>,
}

impl<'c> KernelFunc<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let arguments = structure::blocks(op).next().map(structure::arguments).unwrap_or_default();
        // C27
        let outs = attributes::get(op, "num_outs").ok_or_else(|| missing(op, "num_outs"))?;
        let outs = attributes::as_number(outs);
        let first_out = outs.and_then(|outs| arguments.len().checked_sub(outs.try_into().ok()?));
        let first_out =
            first_out.ok_or_else(|| Error::new(op, "has more 'num_outs' than parameters"))?;
        let mut inputs = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let r#type = argument.r#type();
            let (dims, element) = types::memref_shape(r#type).unzip();
            let dtype = types::dtype(element.unwrap_or(r#type));
            // C26
            let fault = match (&dims, dtype) {
                (None, _) if index >= first_out => "must be a ranked memref",
                (None, None) if !r#type.is_index() => "must be a ranked memref or a number",
                (Some(_), None) => "must have an element type that a tensor can have",
                _ => "",
            };
            if !fault.is_empty() {
                return Err(Error::new(op, format!("parameter {index} {fault}, got '{type}'")));
            }
            inputs.push(Parameter { r#type, dims, dtype });
        }
        let (name, outputs) =
            (text(op, "sym_name")?.unwrap_or_default(), inputs.split_off(first_out));
        Ok(Self { name, inputs, outputs, checked: flag(op, "checked") })
    }

    /// Whether a parameter fixes a stride other than the last, as `strided<[1, ?]>` does.
    pub fn states_a_layout(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).any(|parameter| {
            let text = parameter.r#type.to_string();
            let strides = text.split_once("strided<[").and_then(|(_, rest)| rest.split(']').next());
            strides.is_some_and(|strides| strides.rsplit(", ").skip(1).any(|stride| stride != "?"))
        })
    }

    /// The error reads well after "'kernel.call' op".
    pub fn check_call(&self, call: &KernelCall<'c>) -> Result<(), String> {
        let sides = [
            ("input", &self.inputs, call.input_types()),
            ("result", &self.outputs, call.result_types()),
        ];
        for (role, parameters, tensors) in sides {
            let (name, wanted, given) = (self.name, parameters.len(), tensors.len());
            if wanted != given {
                return Err(format!("has {given} {role}s, but @{name} takes {wanted}"));
            }
            for (index, (parameter, tensor)) in parameters.iter().zip(&tensors).enumerate() {
                if !parameter.takes(tensor) {
                    let wanted = parameter.r#type;
                    return Err(format!(
                        "{role} {index} is '{tensor}', but @{name} takes '{wanted}'"
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Parameter<'_> {
    fn takes(&self, tensor: &TensorType) -> bool {
        let given = tensor.dtype;
        let element_fits = match self.dtype {
            // `arith` has only signless integers, so those stand for unsigned ones too.
            Some(wanted) => {
                wanted == given
                    || (wanted.kind(), given.kind(), wanted.size())
                        == (Kind::Signed, Kind::Unsigned, given.size())
            }
            None => given.kind() == Kind::Signed || given.kind() == Kind::Unsigned,
        };
        let dims = self.dims.as_deref().unwrap_or_default();
        element_fits
            && dims.len() == tensor.dims.len()
            && dims.iter().zip(&tensor.dims).all(|(&wanted, &given)| wanted < 0 || wanted == given)
    }
}
