//! Checks `kernel.call`.

#![forbid(unsafe_code)]

use hlolink_contract::{Kernel, Launch, TensorType};
use melior::ir::attribute::DenseElementsAttribute;
use melior::ir::{Attribute, AttributeLike};

use super::{Buffers, Tensor, flag};
use crate::ir::{Error, Op, attributes, types};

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
    /// If it has both `grid` and `block`.
    pub launch: Option<Launch>,
}

/// One of a call's `constants`, as the `value` of a `stablehlo.constant`.
#[derive(Debug)]
pub struct Constant<'c> {
    pub value: Attribute<'c>,
    pub r#type: TensorType,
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
            launch: None,
        };
        for pair in list(op, "aliases").unwrap_or_default() {
            call.alias(pair).map_err(|fault| Error::new(op, format!("alias {pair} {fault}")))?;
        }
        launch(op).map(|launch| Self { launch, ..call })
    }

    /// The types of the operands, and then of the constants.
    pub fn input_types(&self) -> Vec<TensorType> {
        let operands = self.buffers.operands.iter().map(|tensor| &tensor.r#type);
        operands.chain(self.constants.iter().map(|constant| &constant.r#type)).cloned().collect()
    }

    /// The layout of each operand and constant, and then of each result.
    pub fn layouts(&self) -> Vec<Vec<i64>> {
        let sides = [
            (self.input_types(), &self.operand_layouts),
            (self.result_types(), &self.result_layouts),
        ];
        let side = |(types, given): (Vec<TensorType>, &Option<Vec<Vec<i64>>>)| {
            let given = given.clone().unwrap_or_default();
            [
                &given[..],
                &types[given.len()..].iter().map(TensorType::row_major).collect::<Vec<_>>(),
            ]
            .concat()
        };
        sides.map(side).concat()
    }

    pub fn is_row_major(&self) -> bool {
        self.layouts().iter().all(|order| order.iter().rev().is_sorted())
    }

    pub fn result_types(&self) -> Vec<TensorType> {
        self.buffers.results.iter().map(|tensor| tensor.r#type.clone()).collect()
    }

    /// Checks one pair (C33), and notes it.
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

/// Checks C34.
fn launch(op: Op<'_>) -> Result<Option<Launch>, Error<'_>> {
    let sizes = |name| {
        let Some(value) = attributes::get(op, name) else { return Ok(None) };
        let fits = |size: &i64| (0..=i32::MAX.into()).contains(size);
        let fault = match attributes::as_numbers(value).as_deref() {
            Some(sizes @ &[x, y, z]) if sizes.iter().all(fits) => {
                return Ok(Some([x, y, z].map(|size| size as u32)));
            }
            Some(sizes) if sizes.len() != 3 => {
                format!("expects 3 {name} sizes, got {}", sizes.len())
            }
            _ => format!("expects '{name}' to list sizes from 0 to 2^31 - 1, got {value}"),
        };
        Err(Error::new(op, fault))
    };
    let sizes = sizes("grid")?.zip(sizes("block")?);
    let shared_bytes = attributes::get(op, "shared_bytes").map_or(Ok(0), |value| {
        let bytes = attributes::as_number(value).and_then(|bytes| bytes.try_into().ok());
        bytes.ok_or_else(|| {
            Error::new(op, format!("expects 'shared_bytes' to be a size, got {value}"))
        })
    })?;
    Ok(sizes.map(|(grid, block)| Launch { grid, block, shared_bytes }))
}

fn list<'c>(op: Op<'c>, name: &str) -> Option<Vec<Attribute<'c>>> {
    attributes::get(op, name).and_then(attributes::as_list)
}

/// Checks C31.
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

/// Checks C32.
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
