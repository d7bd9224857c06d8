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
    pub libm: bool,
    /// The type that stands for each call's element type.
    pub generic: Option<DType>,
}

#[derive(Clone, Debug)]
pub struct Parameter<'c> {
    pub r#type: Type<'c>,
    /// The dimensions of a memref or a tensor, of which a dynamic one is negative. A number has none.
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
        let has_tensors = arguments.iter().any(|argument| argument.r#type().is_tensor());
        let mut inputs = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let r#type = argument.r#type();
            let (dims, element) = types::memref_shape(r#type).or(types::shape(r#type)).unzip();
            let dtype = types::dtype(element.unwrap_or(r#type));
            // C26
            let fault = match (&dims, dtype) {
                (None, _) if index >= first_out => "must be a ranked memref or tensor",
                (None, None) if !r#type.is_index() => {
                    "must be a ranked memref or tensor, or a number"
                }
                (Some(_), None) => "must have an element type that a tensor can have",
                (Some(_), _) if r#type.is_mem_ref() && has_tensors => {
                    "must be a tensor, since another parameter is one"
                }
                _ => "",
            };
            if !fault.is_empty() {
                return Err(Error::new(op, format!("parameter {index} {fault}, got '{type}'")));
            }
            inputs.push(Parameter { r#type, dims, dtype });
        }
        let generic = stand_in(op, &inputs)?;
        let outputs = inputs.split_off(first_out);
        check_returns(op, if has_tensors { &outputs } else { &[] })?;
        Ok(Self {
            name: text(op, "sym_name")?.unwrap_or_default(),
            inputs,
            outputs,
            checked: flag(op, "checked"),
            libm: flag(op, "libm"),
            generic,
        })
    }

    /// What `generic` stands for, in a call whose inputs and results have these element types: that of the
    /// first parameter that has it.
    pub fn element(&self, given: impl IntoIterator<Item = DType>) -> Option<DType> {
        let generic = self.generic?;
        let mut pairs = self.inputs.iter().chain(&self.outputs).zip(given);
        pairs.find(|(parameter, _)| parameter.dtype == Some(generic)).map(|(_, given)| given)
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
        let element =
            self.element(sides.iter().flat_map(|side| &side.2).map(|tensor| tensor.dtype));
        for (role, parameters, tensors) in sides {
            let (name, wanted, given) = (self.name, parameters.len(), tensors.len());
            if wanted != given {
                return Err(format!("has {given} {role}s, but @{name} takes {wanted}"));
            }
            for (index, (parameter, tensor)) in parameters.iter().zip(&tensors).enumerate() {
                let bound =
                    self.generic.zip(element).filter(|bound| parameter.dtype == Some(bound.0));
                let wanted = parameter.r#type;
                let fault =
                    || format!("{role} {index} is '{tensor}', but @{name} takes '{wanted}'");
                match bound {
                    Some((generic, element)) if !can_stand_for(generic, element) => {
                        let kind = match generic.kind() {
                            Kind::Float => "f16, bf16, f32 or f64",
                            _ => "an integer of 8 to 64 bits",
                        };
                        return Err(format!("{}, in which {generic} stands for {kind}", fault()));
                    }
                    Some((generic, element)) if !parameter.takes(tensor, Some(element)) => {
                        return Err(format!("{}, in which {generic} is now {element}", fault()));
                    }
                    None if !parameter.takes(tensor, parameter.dtype) => return Err(fault()),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Parameter<'_> {
    fn takes(&self, tensor: &TensorType, element: Option<DType>) -> bool {
        let given = tensor.dtype;
        let element_fits = match element {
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

/// Checks C46.
fn stand_in<'c>(op: Op<'c>, parameters: &[Parameter<'c>]) -> Result<Option<DType>, Error<'c>> {
    let Some(given) = attributes::get(op, "generic") else { return Ok(None) };
    let dtype = attributes::as_type(given).and_then(types::dtype);
    if !matches!(dtype, Some(DType::F32 | DType::F64 | DType::I32 | DType::I64)) {
        let fault = format!("expects 'generic' to be f32, f64, i32 or i64, got {given}");
        return Err(Error::new(op, fault));
    }
    if parameters.iter().all(|parameter| parameter.dtype != dtype) {
        return Err(Error::new(op, format!("is generic in {given}, which no parameter has")));
    }
    Ok(dtype)
}

fn can_stand_for(generic: DType, element: DType) -> bool {
    generic.kind() == element.kind()
        || (generic.kind(), element.kind()) == (Kind::Signed, Kind::Unsigned)
}

/// Checks C47.
fn check_returns<'c>(op: Op<'c>, wanted: &[Parameter<'c>]) -> Result<(), Error<'c>> {
    let ends = structure::blocks(op).filter_map(|block| structure::ops(block).last());
    for end in ends.filter(|&end| structure::name(end) == "kernel.return") {
        let given = structure::types(&structure::operands(end));
        if given.len() != wanted.len() {
            let fault = format!("must return {} tensors, got {}", wanted.len(), given.len());
            return Err(Error::new(end, fault));
        }
        for (index, (&given, wanted)) in given.iter().zip(wanted).enumerate() {
            let fits = |(dims, element): (Vec<i64>, Type<'c>)| {
                let others = wanted.dims.as_deref().unwrap_or_default();
                types::dtype(element) == wanted.dtype
                    && dims.len() == others.len()
                    && dims.iter().zip(others).all(|(&a, &b)| a < 0 || b < 0 || a == b)
            };
            if !types::shape(given).is_some_and(fits) {
                let fault =
                    format!("returns '{given}' for result {index}, which is '{}'", wanted.r#type);
                return Err(Error::new(end, fault));
            }
        }
    }
    Ok(())
}
