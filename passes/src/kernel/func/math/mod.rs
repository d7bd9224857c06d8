//! Math functions that LLVM can vectorise, in place of the C library's.
//!
//! Each op first becomes a call of a function that is only declared. LLVM's vectoriser may call a wider one in
//! its place. Those that are still called then get the definitions here, and are inlined.

#![forbid(unsafe_code)]

mod code;
mod erf;
mod exp;
mod log;
mod polynomials;
mod power;
mod trigonometry;

use std::fmt;

use hlolink_contract::DType;
use hlolink_dialect::ir::{Op, Val, attributes, numbers, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use self::code::{Code, Float, Width};
use super::unit::{Outcome, Unit};
use crate::build;

/// One function, for one type.
#[derive(Clone, Copy)]
pub struct Instance {
    function: &'static (&'static str, Definition),
    width: Width,
    pub lanes: usize,
}

#[derive(Clone, Copy)]
enum Definition {
    Unary(fn(Float<'_>) -> Float<'_>),
    Binary(for<'a> fn(Float<'a>, Float<'a>) -> Float<'a>),
}

static FUNCTIONS: [(&str, Definition); 24] = [
    ("math.acos", Definition::Unary(trigonometry::acos)),
    ("math.acosh", Definition::Unary(log::acosh)),
    ("math.asin", Definition::Unary(trigonometry::asin)),
    ("math.asinh", Definition::Unary(log::asinh)),
    ("math.atan", Definition::Unary(trigonometry::atan)),
    ("math.atan2", Definition::Binary(trigonometry::atan2)),
    ("math.atanh", Definition::Unary(log::atanh)),
    ("math.cbrt", Definition::Unary(power::cbrt)),
    ("math.cos", Definition::Unary(trigonometry::cos)),
    ("math.cosh", Definition::Unary(exp::cosh)),
    ("math.erf", Definition::Unary(erf::erf)),
    ("math.erfc", Definition::Unary(erf::erfc)),
    ("math.exp", Definition::Unary(exp::exp)),
    ("math.exp2", Definition::Unary(exp::exp2)),
    ("math.expm1", Definition::Unary(exp::expm1)),
    ("math.log", Definition::Unary(log::log)),
    ("math.log10", Definition::Unary(log::log10)),
    ("math.log1p", Definition::Unary(log::log1p)),
    ("math.log2", Definition::Unary(log::log2)),
    ("math.powf", Definition::Binary(power::pow)),
    ("math.sin", Definition::Unary(trigonometry::sin)),
    ("math.sinh", Definition::Unary(exp::sinh)),
    ("math.tan", Definition::Unary(trigonometry::tan)),
    ("math.tanh", Definition::Unary(exp::tanh)),
];

const PREFIX: &str = "hlolink.";

/// Replaces each op that has a function here by a call of it.
pub fn call_own<'c>(unit: &Unit<'c>) -> Outcome<'c> {
    for op in structure::descendants(unit.module()) {
        if let Some(function) = FUNCTIONS.iter().find(|function| function.0 == structure::name(op))
            && !is_plain_power(op)
            && let Some(result) = call(unit, op, function)?
        {
            unit.rewriter.replace(op, &[result]);
        }
    }
    Ok(())
}

impl Instance {
    /// Reads a name that `to_string` gave.
    pub fn named(name: &str) -> Option<Self> {
        let (op, r#type) = name.strip_prefix(PREFIX)?.rsplit_once('.')?;
        let (lanes, width) = match r#type.split_once('x')? {
            (lanes, "f32") => (lanes, Width::Single),
            (lanes, "f64") => (lanes, Width::Double),
            _ => return None,
        };
        let function = FUNCTIONS.iter().find(|function| function.0 == op)?;
        Some(Self { function, width, lanes: lanes.parse().ok()? })
    }

    pub fn arity(self) -> usize {
        match self.function.1 {
            Definition::Unary(_) => 1,
            Definition::Binary(_) => 2,
        }
    }

    pub fn with_lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    /// In LLVM's text.
    pub fn definition(self, has_fma: bool) -> String {
        let code = Code::new(&self.to_string(), self.lanes, has_fma);
        code.define(self.width, self.arity(), |arguments| match self.function.1 {
            Definition::Unary(function) => function(arguments[0]),
            Definition::Binary(function) => function(arguments[0], arguments[1]),
        })
    }

    fn element(self) -> DType {
        match self.width {
            Width::Single => DType::F32,
            Width::Double => DType::F64,
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}.{}x{}", self.function.0, self.lanes, self.element())
    }
}

/// LLVM computes these powers with one exact operation.
fn is_plain_power(op: Op<'_>) -> bool {
    let exponents = || {
        let constant = structure::definition(structure::operands(op)[1])?;
        numbers::as_floats(attributes::get(constant, "value")?)
    };
    structure::name(op) == "math.powf"
        && matches!(exponents().as_deref(), Some([-1.0 | 0.0 | 0.5 | 1.0 | 2.0]))
}

/// Gives `None` for a type that has no such function.
fn call<'c>(
    unit: &Unit<'c>,
    op: Op<'c>,
    function: &'static (&'static str, Definition),
) -> Outcome<'c, Option<Val<'c>>> {
    let given = structure::results(op)[0].r#type();
    let (width, narrow) = match types::dtype(types::element(given)) {
        Some(DType::F64) => (Width::Double, None),
        Some(DType::F32) => (Width::Single, None),
        Some(narrow @ (DType::F16 | DType::BF16)) => (Width::Single, Some(narrow)),
        _ => return Ok(None),
    };
    let dims = types::vector_dims(given);
    let lanes = dims.iter().flatten().product::<i64>() as usize;
    let instance = Instance { function, width, lanes };
    let flat = |element: DType| match lanes {
        1 => unit.r#type(&element.to_string()),
        _ => unit.r#type(&format!("vector<{lanes}x{element}>")),
    };
    let (wide, stored) = (flat(instance.element()), flat(narrow.unwrap_or(instance.element())));

    let mut operands = structure::operands(op);
    for operand in &mut operands {
        if let Some(dims) = &dims {
            let position =
                [("static_position", attributes::i64_array(op.context(), &vec![0; dims.len()]))];
            *operand = match lanes {
                1 => build::value(op, "vector.extract", &[*operand], stored, &position),
                _ => build::value(op, "vector.shape_cast", &[*operand], stored, &[]),
            };
        }
        if narrow.is_some() {
            *operand = build::value(op, "arith.extf", &[*operand], wide, &[]);
        }
    }
    let name = instance.to_string();
    if unit.symbol(name.as_bytes()).is_none() {
        let signature = types::function(op.context(), &structure::types(&operands), &[wide]);
        unit.absorb(&unit.sibling(&format!("func.func private @{name}{signature}"))?);
    }
    let mut result = unit.call(op, &name, &operands, wide);
    if narrow.is_some() {
        result = build::value(op, "arith.truncf", &[result], stored, &[]);
    }
    if dims.is_some() {
        let reshape = if lanes == 1 { "vector.broadcast" } else { "vector.shape_cast" };
        result = build::value(op, reshape, &[result], given, &[]);
    }
    Ok(Some(result))
}
