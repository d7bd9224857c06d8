//! The ragged all-to-all, whose sizes are known only at run time.
//!
//! Every rank gathers all operands whole, learns which of their rows it was sent, and picks those out.

use hlolink_contract::DType;
use protobuf::MessageField;

use crate::Fault;
use crate::builder::{Builder, Value};
use crate::calls::Calls;
use crate::groups::Partition;
use crate::proto::{GatherDimensions, Instruction, Shape};

const INDEX: i32 = DType::I32 as i32;

/// The sizes that a rank's slices are laid out by.
struct Sizes {
    /// The rows of one rank's operand, and those of the result.
    sent_rows: i64,
    result_rows: i64,
    /// The slices that a rank gets from all ranks, and from each.
    slices: i64,
    slices_each: i64,
}

pub fn all_to_all(
    calls: &mut Calls<'_, '_>,
    operands: &[Value],
    groups: &Partition,
) -> Result<Value, Fault> {
    let &[input, output, input_offsets, _, output_offsets, received_sizes] = operands else {
        return Err("does not have six operands".into());
    };
    let rows = |array| calls.builder.shape(array).dimensions[0];
    let sizes = Sizes {
        sent_rows: rows(input),
        result_rows: rows(output),
        slices: rows(input_offsets),
        slices_each: rows(input_offsets) / groups.size(),
    };
    if i32::try_from((sizes.sent_rows * groups.size()).max(sizes.result_rows)).is_err() {
        return Err("has more rows on all ranks together than an i32 counts".into());
    }
    if sizes.sent_rows == 0 || sizes.slices == 0 {
        let shape = calls.builder.shape(output);
        return Ok(calls.builder.add("copy", shape, &[output]));
    }

    let all_rows = calls.allgather(input, 0, groups);
    let starts_at_sender = calls.alltoall(input_offsets, 0, groups);
    let starts_here = calls.alltoall(output_offsets, 0, groups);
    let slices = [starts_at_sender, starts_here, received_sizes];
    let origins = calls.builder.fusion(&slices, |inner, slices| origins(inner, slices, &sizes));
    Ok(calls.builder.fusion(&[all_rows, origins, output], pick_rows))
}

/// For each row of the result, the row of all ranks' operands that it is, or -1.
fn origins(builder: &mut Builder<'_>, slices: &[Value], sizes: &Sizes) -> Value {
    // Each of these has an element for each row of the result and each slice.
    let table = Shape::array(INDEX, &[sizes.result_rows, sizes.slices]);
    let [start_at_sender, start_here, size] = [0, 1, 2].map(|index| {
        let list = builder.add("convert", Shape::array(INDEX, &[sizes.slices]), &[slices[index]]);
        builder.add_along("broadcast", table.clone(), &[list], &[1])
    });
    let [row, slice] = [0, 1].map(|axis| builder.add_along("iota", table.clone(), &[], &[axis]));
    let [none, slices_each, sent_rows] =
        [-1, sizes.slices_each, sizes.sent_rows].map(|number| filled(builder, &table, number));

    let sender = binary(builder, "divide", slice, slices_each);
    let senders_first_row = binary(builder, "multiply", sender, sent_rows);
    let slices_first_row = binary(builder, "add", senders_first_row, start_at_sender);
    let row_in_slice = binary(builder, "subtract", row, start_here);
    let origin = binary(builder, "add", slices_first_row, row_in_slice);

    let has_begun = less(builder, none, row_in_slice);
    let has_not_ended = less(builder, row_in_slice, size);
    let is_inside = binary(builder, "and", has_begun, has_not_ended);
    let origin = builder.add("select", table, &[is_inside, origin, none]);

    let rest = Instruction {
        callee_ids: vec![builder.reducer("maximum", DType::I32)],
        dimensions: vec![1],
        ..Instruction::default()
    };
    let initial = builder.integers(&[], &[-1]);
    builder.add_with("reduce", Shape::array(INDEX, &[sizes.result_rows]), &[origin, initial], rest)
}

/// Takes all ranks' rows, their [`origins`], and the rows that stay where nothing is sent.
fn pick_rows(builder: &mut Builder<'_>, operands: &[Value]) -> Value {
    let [all_rows, origins, kept] = [0, 1, 2].map(|index| operands[index]);
    let result = builder.shape(kept);
    let rows = result.dimensions[0];

    // This is the one form of gather that XLA can emit: it keeps every dimension of a slice.
    let one_row = result.resized(0, 1).dimensions;
    let dimensions = GatherDimensions {
        offset_dims: (1..=one_row.len() as i64).collect(),
        start_index_map: vec![0],
        index_vector_dim: 1,
        ..GatherDimensions::default()
    };
    let gathered = Shape::array(result.element_type, &[&[rows], &one_row[..]].concat());
    let rest = Instruction {
        gather_dimensions: MessageField::some(dimensions),
        gather_slice_sizes: one_row,
        ..Instruction::default()
    };
    let indices = builder.add("reshape", Shape::array(INDEX, &[rows, 1]), &[origins]);
    let gathered = builder.add_with("gather", gathered, &[all_rows, indices], rest);
    let sent = builder.add("reshape", result.clone(), &[gathered]);

    let table = Shape { element_type: INDEX, ..result.clone() };
    let none = filled(builder, &table, -1);
    let origins = builder.add_along("broadcast", table, &[origins], &[0]);
    let is_sent = less(builder, none, origins);
    builder.add("select", result, &[is_sent, sent, kept])
}

fn filled(builder: &mut Builder<'_>, shape: &Shape, number: i64) -> Value {
    let scalar = builder.integers(&[], &[number]);
    builder.add("broadcast", shape.clone(), &[scalar])
}

fn binary(builder: &mut Builder<'_>, opcode: &str, left: Value, right: Value) -> Value {
    builder.add(opcode, builder.shape(left), &[left, right])
}

fn less(builder: &mut Builder<'_>, left: Value, right: Value) -> Value {
    let shape = Shape { element_type: DType::I1 as i32, ..builder.shape(left) };
    let rest = Instruction { comparison_direction: "LT".into(), ..Instruction::default() };
    builder.add_with("compare", shape, &[left, right], rest)
}
