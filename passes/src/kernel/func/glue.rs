//! Joins the compiled functions to the interface in `hlolink.h`, or to a GPU's launches, in the LLVM dialect.
//!
//! There a memref is two pointers, an offset, its sizes and its strides.

#![forbid(unsafe_code)]

use std::fmt::Write;

use hlolink_contract::{OBJECT_ENTRY, Platform};
use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::operation::OperationLike;

use super::Specialisation;
use super::checks::FAIL;
use super::parallel::Outlined;
use super::unit::{MAIN, Outcome, Unit, parameters};
use crate::build;

const CALL: &str = "!llvm.struct<(i64, ptr, i64, ptr, i64, ptr, ptr)>";
const INPUTS: usize = 1;
const OUTPUTS: usize = 3;
const PARALLEL_FOR: usize = 5;
const FAIL_FIELD: usize = 6;
const BUFFER: &str = "!llvm.struct<(ptr, ptr, i32, i32)>";
const SUM: &str = "!llvm.struct<(ptr, i64, i32)>";
const POINTER: &str = "!llvm.ptr";

pub fn add<'c>(
    unit: &Unit<'c>,
    specialisation: &Specialisation,
    loops: &[Outlined],
    messages: &[u8],
) -> Outcome<'c> {
    let mut text = entry(specialisation, &types(unit, MAIN)) + &failure(messages, Platform::Cpu);
    text.extend(loops.iter().map(|outlined| launch(outlined, &types(unit, &outlined.name))));
    finish(unit, &text)
}

/// `stages` pairs each launch's function with the name of the kernel that is to call it.
pub fn add_for_gpu<'a, 'c>(
    unit: &Unit<'c>,
    specialisation: &Specialisation,
    scratch_bytes: i64,
    stages: impl Iterator<Item = (&'a String, &'a String)>,
    messages: &[u8],
) -> Outcome<'c> {
    let mut text = failure(messages, Platform::Cuda);
    for (function, name) in stages {
        let (mut code, types) = (Code::default(), types(unit, function));
        let null = code.value("llvm.mlir.zero : !llvm.ptr");
        let (mut arguments, mut signature) = (vec![null.clone()], String::new());
        let mut parameter = |name: String| {
            _ = write!(signature, "{name}: {POINTER}, ");
            name
        };
        for (index, buffer) in specialisation.buffers.iter().enumerate() {
            arguments.extend(code.memref(
                parameter(format!("%buffer{index}")),
                &buffer.r#type.dims,
                &buffer.strides,
            ));
        }
        let scratch = if scratch_bytes > 0 { parameter("%scratch".into()) } else { null };
        arguments.extend(code.memref(scratch, &[scratch_bytes], &[1]));
        arguments.push("%count".into());
        code.call(function, &arguments, &types);
        _ = write!(
            text,
            "{}llvm.func @{name}({signature}%count: i64) {{\n{}llvm.return\n}}\n",
            declaration(function, &types),
            code.0
        );
    }
    finish(unit, &text)
}

fn types(unit: &Unit<'_>, function: &str) -> Vec<String> {
    structure::types(&parameters(unit.function(function))).iter().map(ToString::to_string).collect()
}

/// Has each failed check return, and adds the glue.
fn finish<'c>(unit: &Unit<'c>, text: &str) -> Outcome<'c> {
    let is_failure = |&op: &Op<'c>| {
        attributes::get(op, "callee").and_then(attributes::as_symbol) == Some(FAIL.as_bytes())
    };
    for call in structure::find_all(unit.module(), &["llvm.call"]).into_iter().filter(is_failure) {
        let branch = call.next_in_block().filter(|&next| structure::name(next) == "llvm.br");
        let branch = branch.ok_or_else(|| unit.error("a failed check cannot return"))?;
        build::insert(branch, "llvm.return", &structure::results(call), &[], &[]);
        unit.rewriter.erase(branch);
    }
    unit.absorb(&unit.sibling(text)?);
    unit.verify()
}

/// The `hlolink_kernel`, which passes each buffer on as a memref.
fn entry(specialisation: &Specialisation, types: &[String]) -> String {
    let mut code = Code::default();
    let lists = [INPUTS, OUTPUTS].map(|field| code.field(field));
    let mut arguments = vec!["%call".to_owned()];
    for (index, buffer) in specialisation.buffers.iter().enumerate() {
        let (list, at) = index
            .checked_sub(specialisation.inputs)
            .map_or((&lists[0], index), |at| (&lists[1], at));
        let data = code.load(list, BUFFER, &format!("{at}"), POINTER);
        arguments.extend(code.memref(data, &buffer.r#type.dims, &buffer.strides));
    }
    let status = code.call(MAIN, &arguments, types);
    declaration(MAIN, types) + &code.function(OBJECT_ENTRY, "%call: !llvm.ptr", &status)
}

fn failure(messages: &[u8], platform: Platform) -> String {
    let mut code = Code::default();
    let all = code.value("llvm.mlir.addressof @hlolink.messages : !llvm.ptr");
    let message = code
        .value(&format!("llvm.getelementptr {all}[%offset] : (!llvm.ptr, i64) -> !llvm.ptr, i8"));
    let (status, needs) = match platform {
        Platform::Cpu => {
            let fail = code.field(FAIL_FIELD);
            (
                code.value(&format!(
                    "llvm.call {fail}(%call, {message}) : !llvm.ptr, (!llvm.ptr, !llvm.ptr) -> i32"
                )),
                String::new(),
            )
        }
        // The driver prints the message, and fails all later work. It also wants a file, a line and a function.
        Platform::Cuda => {
            const TYPES: &str = "(!llvm.ptr, !llvm.ptr, i32, !llvm.ptr, i64)";
            let name = code.value("llvm.mlir.addressof @hlolink.name : !llvm.ptr");
            let (line, width) = (code.number(0, "i32"), code.number(1, "i64"));
            code.line(&format!("llvm.call @__assertfail({message}, {name}, {line}, {name}, {width}) : {TYPES} -> ()"));
            let needs = format!(
                "llvm.func @__assertfail{TYPES}\nllvm.mlir.global private constant @hlolink.name(\"kernel.func\\00\")\n"
            );
            (code.number(1, "i32"), needs)
        }
    };
    let escaped: String = messages.iter().map(|byte| format!("\\{byte:02X}")).collect();
    format!("llvm.mlir.global private constant @hlolink.messages(\"{escaped}\")\n{needs}")
        + &code.function(FAIL, "%call: !llvm.ptr, %offset: i64", &status)
}

/// The function that packs a loop's captures for `parallel_for`, and the `hlolink_task` that unpacks them.
fn launch(outlined: &Outlined, types: &[String]) -> String {
    let Outlined { name, fewest_trips, sums, .. } = outlined;
    let packed_types = [&types[..1], &types[3..]].concat();
    let packed: Vec<_> = ["%call".to_owned()]
        .into_iter()
        .chain((1..packed_types.len()).map(|index| format!("%capture{index}")))
        .collect();
    let record = format!("!llvm.struct<({})>", packed_types.join(", "));
    let with_range = |values: &[String], range: [&str; 2]| {
        [&values[..1], &range.map(Into::into), &values[1..]].concat()
    };
    // Where each sum's two pointers are among the packed values.
    let places: Vec<_> = sums
        .iter()
        .scan(1, |next, sum| Some(std::mem::replace(next, *next + 3 + 2 * sum.dims.len())))
        .collect();

    let mut task = Code::default();
    let mut values: Vec<_> = packed_types
        .iter()
        .enumerate()
        .map(|(index, r#type)| task.load("%data", &record, &format!("0, {index}"), r#type))
        .collect();
    for (index, &place) in places.iter().enumerate() {
        values[place..][..2].fill(task.load("%sums", POINTER, &format!("{index}"), POINTER));
    }
    let status = task.call(name, &with_range(&values, ["%begin", "%end"]), types);
    let task = task.function(
        &format!("{name}.task"),
        "%data: !llvm.ptr, %begin: i64, %end: i64, %sums: !llvm.ptr",
        &status,
    );

    let mut code = Code::default();
    let [zero, one, fewest, count] =
        [0, 1, *fewest_trips as i64, sums.len() as i64].map(|number| code.number(number, "i64"));
    let [data, list] = [(&one, &record[..]), (&count, SUM)].map(|(count, r#type)| {
        code.value(&format!("llvm.alloca {count} x {type} : (i64) -> !llvm.ptr"))
    });
    let is_short = code.value(&format!("llvm.icmp \"slt\" %trips, {fewest} : i64"));
    code.line(&format!("llvm.cond_br {is_short}, ^short, ^long\n^short:"));
    let status = code.call(name, &with_range(&packed, [&zero, "%trips"]), types);
    code.line(&format!("llvm.return {status} : i32\n^long:"));
    for (index, (value, r#type)) in packed.iter().zip(&packed_types).enumerate() {
        code.store(&data, &record, &format!("0, {index}"), value, r#type);
    }
    for (index, (sum, place)) in sums.iter().zip(places).enumerate() {
        let (elements, dtype) =
            (code.number(sum.dims.iter().product(), "i64"), code.number(sum.dtype as i64, "i32"));
        for (field, (value, r#type)) in
            [(&packed[place + 1], POINTER), (&elements, "i64"), (&dtype, "i32")]
                .into_iter()
                .enumerate()
        {
            code.store(&list, SUM, &format!("{index}, {field}"), value, r#type);
        }
    }
    let (run, address) = (
        code.field(PARALLEL_FOR),
        code.value(&format!("llvm.mlir.addressof @{name}.task : !llvm.ptr")),
    );
    let status = code.value(&format!(
        "llvm.call {run}(%call, %trips, {address}, {data}, {list}, {count})
           : !llvm.ptr, (!llvm.ptr, i64, !llvm.ptr, !llvm.ptr, !llvm.ptr, i64) -> i32"
    ));
    let mut signature: Vec<_> = packed
        .iter()
        .zip(&packed_types)
        .map(|(value, r#type)| format!("{value}: {type}"))
        .collect();
    signature.insert(1, "%trips: i64".into());
    declaration(name, types)
        + &task
        + &code.function(&format!("{name}.launch"), &signature.join(", "), &status)
}

fn declaration(name: &str, types: &[String]) -> String {
    format!("llvm.func @{name}({}) -> i32\n", types.join(", "))
}

/// A function's body. Each method that gives a string gives the name of a new value.
#[derive(Default)]
struct Code(String);

impl Code {
    fn line(&mut self, text: &str) {
        _ = writeln!(self.0, "{text}");
    }

    fn value(&mut self, op: &str) -> String {
        let name = format!("%{}", self.0.len());
        self.line(&format!("{name} = {op}"));
        name
    }

    fn number(&mut self, number: i64, r#type: &str) -> String {
        self.value(&format!("llvm.mlir.constant({number} : {type}) : {type}"))
    }

    fn memref(&mut self, data: String, dims: &[i64], strides: &[i64]) -> Vec<String> {
        let numbers =
            [&[0], dims, strides].concat().into_iter().map(|number| self.number(number, "i64"));
        [data.clone(), data].into_iter().chain(numbers).collect()
    }

    fn address(&mut self, base: &str, pointee: &str, indices: &str) -> String {
        self.value(&format!(
            "llvm.getelementptr {base}[{indices}] : (!llvm.ptr) -> !llvm.ptr, {pointee}"
        ))
    }

    fn load(&mut self, base: &str, pointee: &str, indices: &str, r#type: &str) -> String {
        let address = self.address(base, pointee, indices);
        self.value(&format!("llvm.load {address} : !llvm.ptr -> {type}"))
    }

    fn store(&mut self, base: &str, pointee: &str, indices: &str, value: &str, r#type: &str) {
        let address = self.address(base, pointee, indices);
        self.line(&format!("llvm.store {value}, {address} : {type}, !llvm.ptr"));
    }

    /// A pointer in the `hlolink_call`.
    fn field(&mut self, field: usize) -> String {
        self.load("%call", CALL, &format!("0, {field}"), POINTER)
    }

    fn call(&mut self, callee: &str, arguments: &[String], types: &[String]) -> String {
        self.value(&format!(
            "llvm.call @{callee}({}) : ({}) -> i32",
            arguments.join(", "),
            types.join(", ")
        ))
    }

    fn function(self, name: &str, signature: &str, status: &str) -> String {
        format!(
            "llvm.func @{name}({signature}) -> i32 {{\n{}llvm.return {status} : i32\n}}\n",
            self.0
        )
    }
}
