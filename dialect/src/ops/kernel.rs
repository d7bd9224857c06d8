//! Checks the ops of the `kernel` dialect.

use hlolink_contract::{Convention, Kernel, TensorType};
use melior::ir::attribute::DenseElementsAttribute;
use melior::ir::{Attribute, AttributeLike};

use super::{Buffers, Tensor, flag, text};
use crate::ir::{Error, Op, attributes, structure, types};

/// A valid `kernel.extern`.
#[derive(Clone, Copy, Debug)]
pub struct KernelExtern<'c> {
    pub library: Option<&'c str>,
    pub symbol: &'c str,
    pub convention: Convention,
}

/// A valid `kernel.call`.
#[derive(Debug)]
pub struct KernelCall<'c> {
    pub buffers: Buffers<'c>,
    pub constants: Vec<Constant<'c>>,
    /// Minor-to-major orders, where the op gives them.
    pub operand_layouts: Option<Vec<Vec<i64>>>,
    pub result_layouts: Option<Vec<Vec<i64>>>,
    /// How each result starts, as in [`Kernel::initial`].
    pub initial: Vec<i64>,
}

/// One of a call's `constants`, as the `value` of a `stablehlo.constant`.
#[derive(Debug)]
pub struct Constant<'c> {
    pub value: Attribute<'c>,
    pub r#type: TensorType,
}

impl<'c> KernelExtern<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let convention = text(op, "convention")?.map_or(Ok(Convention::default()), |name| {
            name.parse().map_err(|_| {
                Error::new(
                    op,
                    format!("has the unknown convention '{name}'; expected hlolink or xla"),
                )
            })
        })?;
        let symbol = match text(op, "symbol")? {
            Some(symbol) => symbol,
            None => text(op, "sym_name")?.unwrap_or_default(),
        };
        Ok(Self { library: text(op, "library")?, symbol, convention })
    }

    /// Reads `callee`, which is what the symbol in `call` resolved to.
    pub fn called_by(call: Op<'c>, callee: Option<Op<'c>>) -> Result<Self, Error<'c>> {
        let name =
            || attributes::get(call, "callee").map(|name| name.to_string()).unwrap_or_default();
        match callee {
            Some(callee) if structure::name(callee) == "kernel.extern" => Self::read(callee),
            Some(other) => {
                let kind = structure::name(other);
                Err(Error::new(
                    call,
                    format!("calls {}, which is a '{kind}', not a kernel", name()),
                ))
            }
            None => Err(Error::new(call, format!("calls the unknown kernel {}", name()))),
        }
    }
}

impl<'c> KernelCall<'c> {
    pub fn read(op: Op<'c>) -> Result<Self, Error<'c>> {
        let buffers = Buffers::read(op)?;
        let constants = list(op, "constants").unwrap_or_default().into_iter().enumerate();
        let start = if flag(op, "uninitialized") { Kernel::UNINITIALIZED } else { Kernel::ZEROED };
        let mut call = Self {
            constants: constants
                .map(|(index, value)| constant(op, index, value))
                .collect::<Result<_, _>>()?,
            operand_layouts: layouts(op, "operand", &buffers.operands)?,
            result_layouts: layouts(op, "result", &buffers.results)?,
            initial: vec![start; buffers.results.len()],
            buffers,
        };
        for pair in list(op, "aliases").unwrap_or_default() {
            call.alias(pair).map_err(|fault| Error::new(op, format!("alias {pair} {fault}")))?;
        }
        Ok(call)
    }

    fn alias(&mut self, pair: Attribute<'c>) -> Result<(), String> {
        let Some(&[result, operand]) = attributes::as_numbers(pair).as_deref() else {
            return Err("must be a [result, operand] pair".into());
        };
        let side =
            |role: &str, index: i64, tensors: &[Tensor<'c>], layouts: &Option<Vec<Vec<i64>>>| {
                let count = tensors.len();
                let at = usize::try_from(index).ok().filter(|&at| at < count);
                let at =
                    at.ok_or_else(|| format!("names {role} {index}, but there are {count}"))?;
                let row_major = || tensors[at].r#type.row_major();
                let layout = layouts.as_ref().map_or_else(row_major, |layouts| layouts[at].clone());
                Ok::<_, String>((tensors[at].r#type.clone(), layout))
            };
        let to = side("result", result, &self.buffers.results, &self.result_layouts)?;
        let from = side("operand", operand, &self.buffers.operands, &self.operand_layouts)?;
        if to.0 != from.0 {
            return Err(format!("joins different types, '{}' and '{}'", to.0, from.0));
        }
        if to.1 != from.1 {
            return Err(format!("joins different layouts, {:?} and {:?}", to.1, from.1));
        }
        if self.initial[result as usize] >= 0 || self.initial.contains(&operand) {
            return Err("reuses a result or an operand of an earlier alias".into());
        }
        self.initial[result as usize] = operand;
        Ok(())
    }
}

fn list<'c>(op: Op<'c>, name: &str) -> Option<Vec<Attribute<'c>>> {
    attributes::get(op, name).and_then(attributes::as_list)
}

fn constant<'c>(op: Op<'c>, index: usize, value: Attribute<'c>) -> Result<Constant<'c>, Error<'c>> {
    let fault = |fault: String| Error::new(op, format!("constant {index} {fault}"));
    let tensor = as_tensor(value).ok_or_else(|| {
        fault(format!("must be a number, a dense tensor or an array, got {value}"))
    })?;
    Ok(Constant { value: tensor, r#type: types::static_tensor(tensor.r#type()).map_err(fault)? })
}

fn as_tensor(value: Attribute<'_>) -> Option<Attribute<'_>> {
    if value.is_integer() || value.is_float() {
        return Some(
            DenseElementsAttribute::splat(types::tensor(&[], value.r#type()), value).into(),
        );
    }
    if value.is_elements() && !value.is_sparse_elements() {
        return Some(value);
    }
    // The C API reads an `array<...>` of only some element types, but prints one of any.
    let text = value.to_string();
    let body = text.strip_prefix("array<")?.strip_suffix('>')?;
    let dense = match body.split_once(':') {
        Some((element, values)) => {
            format!("dense<[{values}]> : tensor<{}x{element}>", values.split(',').count())
        }
        None => format!("dense<> : tensor<0x{body}>"),
    };
    attributes::parse(value.context(), &dense)
}

fn layouts<'c>(
    op: Op<'c>,
    role: &str,
    tensors: &[Tensor<'c>],
) -> Result<Option<Vec<Vec<i64>>>, Error<'c>> {
    let Some(layouts) = list(op, &format!("{role}_layouts")) else { return Ok(None) };
    if layouts.len() != tensors.len() {
        return Err(Error::new(
            op,
            format!("expects {} {role} layouts, got {}", tensors.len(), layouts.len()),
        ));
    }
    let check = |(index, (layout, tensor)): (usize, (Attribute<'c>, &Tensor<'c>))| {
        let rank = tensor.r#type.dims.len();
        attributes::as_numbers(layout)
            .filter(|order| order.len() == rank && (0..rank as i64).all(|dim| order.contains(&dim)))
            .ok_or_else(|| {
                Error::new(op, format!("{role} layout {index} must list each of {rank} dimensions once, got {layout}"))
            })
    };
    layouts.into_iter().zip(tensors).enumerate().map(check).collect::<Result<_, _>>().map(Some)
}
