//! The ragged all-to-all, whose sizes are known only at run time.
//!
//! Every rank gathers all operands whole, learns which of their rows it was sent, and picks those out.

use hlolink_dialect::ir::{Error, Val, attributes, structure, types};
use melior::ir::ValueLike;
use melior::ir::operation::OperationLike;

use super::site::Site;
use crate::stablehlo::{Before, dims_of, fill_region, reshaped};

/// The sizes that a rank's slices are laid out by.
struct Sizes {
    ranks: i64,
    /// The rows of one rank's operand, and those of the result.
    sent_rows: i64,
    result_rows: i64,
    /// The slices that a rank gets from all ranks together.
    slices: i64,
}

pub fn all_to_all<'c>(site: &Site<'_, 'c>) -> Result<Val<'c>, Error<'c>> {
    let at = site.at();
    let Ok(operands) = <[Val<'c>; 6]>::try_from(structure::operands(site.op)) else {
        return Err(Error::new(site.op, "must have six operands"));
    };
    let [input, output, input_offsets, _, output_offsets, received_sizes] = operands;
    let sizes = Sizes::read(site, &operands)?;
    if sizes.sent_rows == 0 || sizes.result_rows == 0 || sizes.slices == 0 {
        return Ok(output);
    }

    let named = site.attributes(&[])?;
    let mut gathered = dims_of(input);
    gathered[0] *= sizes.ranks;
    let all_rows = site.make("mpi.allgather", &[input], reshaped(input, &gathered), &named);
    let list = at.integers(&[sizes.slices]);
    let [starts_at_sender, starts_here] = [input_offsets, output_offsets]
        .map(|offsets| site.make("mpi.alltoall", &[at.convert(offsets, list)], list, &named));
    let slices = [starts_at_sender, starts_here, at.convert(received_sizes, list)];
    Ok(pick_rows(at, all_rows, origins(at, slices, &sizes), output))
}

impl Sizes {
    fn read<'c>(site: &Site<'_, 'c>, operands: &[Val<'c>; 6]) -> Result<Self, Error<'c>> {
        let fault = |text: &str| Err(Error::new(site.op, text));
        let groups = site.listed()?.unwrap_or_default();
        let ranks = groups.first().map_or(0, Vec::len);
        if ranks == 0 || groups.iter().any(|group| group.len() != ranks) {
            return fault("must list groups of one size");
        }
        let mut tensors = Vec::new();
        for (index, operand) in operands.iter().enumerate() {
            match types::static_tensor(operand.r#type()) {
                Ok(tensor) if tensor.dims.is_empty() => return fault("can have no scalar operand"),
                Ok(tensor) => tensors.push(tensor),
                Err(why) => return fault(&format!("operand {index} {why}")),
            }
        }
        let (input, output, lists) = (&tensors[0], &tensors[1], &tensors[2..]);
        let has_same_rows = input.dtype == output.dtype && input.dims[1..] == output.dims[1..];
        if !has_same_rows || site.result_types() != [operands[1].r#type()] {
            return fault("must have rows of one type in its first two operands and its result");
        }
        let sizes = Self {
            ranks: ranks as i64,
            sent_rows: input.dims[0],
            result_rows: output.dims[0],
            slices: lists[0].dims[0],
        };
        if sizes.slices % sizes.ranks != 0 || lists.iter().any(|list| list.dims != [sizes.slices]) {
            return fault(&format!("must have four lists of one length, which {ranks} divides"));
        }
        let all_rows = sizes.sent_rows.saturating_mul(sizes.ranks);
        if i32::try_from(all_rows.max(sizes.result_rows).max(sizes.slices)).is_err() {
            return fault("has more rows or slices on all ranks together than an i32 counts");
        }
        Ok(sizes)
    }
}

/// For each row of the result, the row of all ranks' operands that it is, or -1.
fn origins<'c>(at: Before<'c>, slices: [Val<'c>; 3], sizes: &Sizes) -> Val<'c> {
    let context = at.0.context();
    // Each of these has an element for each row of the result and each slice.
    let table = [sizes.result_rows, sizes.slices];
    let [start_at_sender, start_here, size] = slices.map(|list| at.broadcast(list, &table, &[1]));
    let [row, slice] = [0, 1].map(|axis| {
        let axis = [("iota_dimension", attributes::int(context, 64, axis))];
        at.value("iota", &[], at.integers(&table), &axis)
    });
    let [none, slices_each, sent_rows] =
        [-1, sizes.slices / sizes.ranks, sizes.sent_rows].map(|number| at.filled(&table, number));

    let sender = at.binary("divide", slice, slices_each);
    let senders_first_row = at.binary("multiply", sender, sent_rows);
    let slices_first_row = at.binary("add", senders_first_row, start_at_sender);
    let row_in_slice = at.binary("subtract", row, start_here);
    let origin = at.binary("add", slices_first_row, row_in_slice);

    let has_begun = at.compare("LT", none, row_in_slice);
    let has_not_ended = at.compare("LT", row_in_slice, size);
    let origin = at.select(at.binary("and", has_begun, has_not_ended), origin, none);

    let axes = [("dimensions", attributes::i64_array(context, &[1]))];
    let (operands, result) = ([origin, at.filled(&[], -1)], at.integers(&[sizes.result_rows]));
    let largest = at.with_regions("stablehlo.reduce", &operands, &[result], &axes, 1);
    fill_region(largest, 0, &[at.integers(&[]); 2], |at, pair| {
        vec![at.binary("maximum", pair[0], pair[1])]
    });
    structure::results(largest)[0]
}

/// Takes all ranks' rows, their [`origins`], and the rows that stay where nothing is sent.
fn pick_rows<'c>(at: Before<'c>, all_rows: Val<'c>, origins: Val<'c>, kept: Val<'c>) -> Val<'c> {
    let dims = dims_of(kept);
    let within_row: Vec<_> = (1..dims.len()).collect();
    let numbers = at.attribute(&format!(
        "#stablehlo.gather<offset_dims = {within_row:?}, collapsed_slice_dims = [0], \
         start_index_map = [0], index_vector_dim = 1>"
    ));
    let one_row = attributes::i64_array(at.0.context(), &[&[1], &dims[1..]].concat());
    let named = [("dimension_numbers", numbers), ("slice_sizes", one_row)];
    let indices = at.reshape(origins, &[dims[0], 1]);
    let sent = at.value("gather", &[all_rows, indices], kept.r#type(), &named);

    let is_sent = at.compare("GE", origins, at.filled(&dims[..1], 0));
    at.select(at.broadcast(is_sent, &dims, &[0]), sent, kept)
}
