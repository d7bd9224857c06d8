//! Turns the kernel into one function on buffers of static shapes.

#![forbid(unsafe_code)]

use std::fmt::{self, Write};

use hlolink_contract::{Kind, TensorType};
use hlolink_dialect::ir::{Error, attributes, structure};
use hlolink_dialect::ops::{KernelCall, KernelFunc, Parameter};
use melior::ir::TypeLike;

use super::generic;
use super::tensors::RESULT;
use super::unit::{MAIN, Outcome, Unit};
use crate::build;

/// All about a call that its code depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Specialisation {
    /// The inputs, and then the results.
    pub buffers: Vec<Buffer>,
    pub inputs: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    pub r#type: TensorType,
    /// In elements.
    pub strides: Vec<i64>,
    /// The buffer that the body sees in its place: itself, or the result that an input is aliased to.
    seen_as: usize,
}

const BODY: &str = "hlolink.body";

pub fn run<'c>(unit: &Unit<'c>, specialisation: &Specialisation) -> Outcome<'c> {
    let op = structure::find_all(unit.module(), &["kernel.func"])[0];
    for name in [BODY, MAIN] {
        if let Some(holder) = unit.symbol(name.as_bytes()) {
            let fault = format!("is named @{name}, which the kernel compiler keeps for itself");
            return Err(Error::new(holder, fault).into());
        }
    }
    let kernel = KernelFunc::read(op)?;
    let given = specialisation.buffers.iter().map(|buffer| buffer.r#type.dtype);
    if let Some((stand_in, element)) = kernel.generic.zip(kernel.element(given)) {
        generic::bind(unit, stand_in, element)?;
    }
    let kernel = KernelFunc::read(op)?;
    let declared: Vec<_> = kernel.inputs.iter().chain(&kernel.outputs).collect();
    let buffers = &specialisation.buffers;
    let memrefs: Vec<_> =
        buffers.iter().zip(&declared).map(|(buffer, declared)| buffer.memref(declared)).collect();

    let (mut signature, mut steps, mut arguments) =
        ("%call: !llvm.ptr".to_owned(), String::new(), vec![]);
    let tensors: Vec<_> =
        memrefs.iter().map(|memref| memref.replacen("memref", "tensor", 1)).collect();
    for index in (0..buffers.len()).filter(|&index| declared[index].r#type.is_tensor()) {
        let access = if index < specialisation.inputs { "restrict" } else { "restrict writable" };
        let (memref, tensor) = (&memrefs[index], &tensors[index]);
        _ = writeln!(
            steps,
            "%tensor{index} = bufferization.to_tensor %buffer{index} {access} : {memref} to {tensor}"
        );
    }
    for (index, buffer) in buffers.iter().enumerate() {
        let Parameter { r#type: wanted, dims, dtype } = declared[index];
        let (from, memref) = (buffer.seen_as, &memrefs[buffer.seen_as]);
        _ = write!(signature, ", %buffer{index}: {}", memrefs[index]);
        let load = format!("memref.load %buffer{from}[] : {memref}");
        _ = match (dims, dtype) {
            (Some(_), _) if wanted.is_tensor() => {
                writeln!(
                    steps,
                    "%{index} = tensor.cast %tensor{from} : {} to {wanted}",
                    tensors[from]
                )
            }
            (Some(_), _) => {
                writeln!(steps, "%{index} = memref.cast %buffer{from} : {memref} to {wanted}")
            }
            (None, Some(_)) => writeln!(steps, "%{index} = {load}"),
            (None, None) => {
                let (dtype, sign) = (
                    buffer.r#type.dtype,
                    if buffer.r#type.dtype.kind() == Kind::Unsigned { "ui" } else { "" },
                );
                let bits = 8 * dtype.size();
                writeln!(
                    steps,
                    "%n{index} = {load}\n%{index} = arith.index_cast{sign} %n{index} : i{bits} to index"
                )
            }
        };
        arguments.push((format!("%{index}"), wanted.to_string()));
    }
    let (values, types): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
    let (values, types) = (values.join(", "), types.join(", "));
    let returned: Vec<_> =
        kernel.outputs.iter().map(|output| output.r#type).filter(TypeLike::is_tensor).collect();
    let results = returned.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let names =
        if returned.is_empty() { String::new() } else { format!("%results:{} = ", returned.len()) };
    _ = writeln!(steps, "{names}func.call @{BODY}({values}) : ({types}) -> ({results})");
    for (result, declared) in returned.iter().enumerate() {
        let index = specialisation.inputs + result;
        let (memref, tensor) = (&memrefs[index], &tensors[index]);
        _ = writeln!(
            steps,
            "%result{result} = tensor.cast %results#{result} : {declared} to {tensor}
             bufferization.materialize_in_destination %result{result} in writable %buffer{index}
                 {{{RESULT} = {result}}} : ({tensor}, {memref}) -> ()"
        );
    }

    for function in structure::find_all(unit.module(), &["func.func", "memref.global"]) {
        attributes::set(function, "sym_visibility", unit.attribute("\"private\""));
        attributes::remove(function, "no_inline");
    }
    unit.absorb(&unit.sibling(&format!(
        "func.func private @{BODY}({types}) -> ({results})
         func.func @{MAIN}({signature}) -> i32 {{
           {steps}
           %fine = arith.constant 0 : i32
           return %fine : i32
         }}"
    ))?);
    let body = unit.function(BODY);
    structure::move_regions(op, body);
    unit.rewriter.erase(op);
    for end in structure::find_all(body, &["kernel.return"]) {
        let cast = |(value, &declared)| build::value(end, "tensor.cast", &[value], declared, &[]);
        let values: Vec<_> =
            structure::operands(end).into_iter().zip(&returned).map(cast).collect();
        build::insert(end, "func.return", &values, &[], &[]);
        unit.rewriter.erase(end);
    }
    // Only a function of one block, and with no `affine` in it, can be inlined into any loop.
    if structure::find_all(unit.module(), &["func.func"])
        .into_iter()
        .any(|function| structure::blocks(function).count() > 1)
    {
        unit.run("lift-cf-to-scf")?;
    }
    unit.run("affine-expand-index-ops,lower-affine,inline,symbol-dce,canonicalize")
}

impl Specialisation {
    pub fn of(call: &KernelCall<'_>) -> Self {
        let (inputs, results) = (call.input_types(), call.result_types());
        let buffer = |(index, (r#type, layout)): (usize, (&TensorType, Vec<i64>))| {
            let result = call.initial.iter().position(|&from| from == index as i64);
            let seen_as = result.map_or(index, |result| inputs.len() + result);
            Buffer { r#type: r#type.clone(), strides: strides(r#type, &layout), seen_as }
        };
        let buffers =
            inputs.iter().chain(&results).zip(call.layouts()).enumerate().map(buffer).collect();
        Self { buffers, inputs: inputs.len() }
    }
}

impl fmt::Display for Specialisation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<_> = self.buffers.iter().map(|buffer| buffer.r#type.to_string()).collect();
        write!(f, "({}) -> ({})", types[..self.inputs].join(", "), types[self.inputs..].join(", "))
    }
}

impl Buffer {
    fn is_row_major(&self) -> bool {
        self.strides == strides(&self.r#type, &self.r#type.row_major()) || self.r#type.bytes() == 0
    }

    fn memref(&self, declared: &Parameter<'_>) -> String {
        let dims: String = self.r#type.dims.iter().map(|dim| format!("{dim}x")).collect();
        let element = declared
            .dtype
            .map_or(format!("i{}", 8 * self.r#type.dtype.size()), |dtype| dtype.to_string());
        let layout = if self.is_row_major() {
            String::new()
        } else {
            format!(", strided<{:?}>", self.strides)
        };
        format!("memref<{dims}{element}{layout}>")
    }
}

fn strides(r#type: &TensorType, minor_to_major: &[i64]) -> Vec<i64> {
    let (mut strides, mut stride) = (vec![0; r#type.dims.len()], 1i64);
    for &dim in minor_to_major {
        strides[dim as usize] = stride;
        stride = stride.saturating_mul(r#type.dims[dim as usize].max(1));
    }
    strides
}
