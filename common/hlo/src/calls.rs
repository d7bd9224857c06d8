//! Writes the calls that stand for one collective, each after the one before.

use std::fmt::Write;

use hlolink_contract::{Abi, Action, Call, Mpi, Op, Platform, Reduction, Scope, Target};
use hlolink_grid::{PERMUTE_TAG, Peers};

use crate::builder::{Builder, Value};
use crate::groups::Partition;
use crate::proto::{Alias, Instruction, Shape};

pub struct Calls<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    /// What the next call waits for.
    pub token: Value,
    pub site: &'a str,
    /// The instructions that XLA wants done before the collective.
    pub control_predecessors: &'a [Value],
}

/// Each of these takes arrays in any layout, and gives arrays in the same.
impl Calls<'_, '_> {
    /// With `in_place`, it overwrites its operands.
    pub fn allreduce(
        &mut self,
        arrays: &[Value],
        reduction: Reduction,
        groups: &Partition,
        in_place: bool,
    ) -> Vec<Value> {
        let shapes = Vec::from_iter(arrays.iter().map(|&array| self.builder.shape(array)));
        let mpi = Mpi { reduction, ..on(Op::Allreduce, groups.scope()) };
        self.call(mpi, arrays, &shapes, in_place)
    }

    pub fn allgather(&mut self, array: Value, axis: usize, groups: &Partition) -> Value {
        let shape = self.builder.shape(array);
        let mpi = Mpi { concat_axis: shape.stored_axis(axis), ..on(Op::Allgather, groups.scope()) };
        let joined = shape.resized(axis, shape.dimensions[axis] * groups.size());
        self.call(mpi, &[array], &[joined], false)[0]
    }

    pub fn reduce_scatter(
        &mut self,
        array: Value,
        axis: usize,
        reduction: Reduction,
        groups: &Partition,
    ) -> Value {
        let shape = self.builder.shape(array);
        let split_axis = shape.stored_axis(axis);
        let mpi = Mpi { reduction, split_axis, ..on(Op::ReduceScatter, groups.scope()) };
        let block = shape.resized(axis, shape.dimensions[axis] / groups.size());
        self.call(mpi, &[array], &[block], false)[0]
    }

    /// It splits and joins along one axis.
    pub fn alltoall(&mut self, array: Value, axis: usize, groups: &Partition) -> Value {
        let shape = self.builder.shape(array);
        let axis = shape.stored_axis(axis);
        let mpi = Mpi { split_axis: axis, concat_axis: axis, ..on(Op::Alltoall, groups.scope()) };
        self.call(mpi, &[array], &[shape], false)[0]
    }

    /// Each group's first rank is its root.
    pub fn bcast(&mut self, array: Value, groups: &Partition) -> Value {
        let shape = self.builder.shape(array);
        self.call(on(Op::Bcast, groups.scope()), &[array], &[shape], false)[0]
    }

    /// A rank with no source gets zeros.
    pub fn permute(&mut self, array: Value, peers: &Peers) -> Value {
        let shape = self.builder.shape(array);
        let [destinations, sources] = [&peers.destinations, &peers.sources]
            .map(|table| self.builder.integers(&[table.len() as i64], table));
        let mpi = Mpi { send_tag: PERMUTE_TAG, recv_tag: PERMUTE_TAG, ..Mpi::new(Op::Sendrecv) };
        self.call(mpi, &[array, destinations, sources], &[shape], false)[0]
    }

    fn call(
        &mut self,
        mpi: Mpi<'_>,
        arrays: &[Value],
        results: &[Shape],
        in_place: bool,
    ) -> Vec<Value> {
        // The runtime takes every buffer to be in row-major order.
        let mut operands = Vec::new();
        for &array in arrays {
            let stored = self.builder.shape(array).as_stored();
            operands.push(self.builder.view(array, stored));
        }
        operands.push(self.token);
        let shapes = results.iter().map(Shape::as_stored).chain([Shape::token()]).collect();

        // XLA runs at once whatever shares no written buffer, and a loop's condition cannot hand its token
        // on. With this alias all tokens are one buffer, which every call writes.
        let mut aliases = vec![alias(results.len(), arrays.len())];
        if in_place {
            aliases.extend((0..results.len()).map(|index| alias(index, index)));
        }
        let rest = Instruction {
            name: mpi.op.to_string(),
            target: Target { platform: Platform::Cpu, abi: Abi::Ffi, op: mpi.op }.to_string(),
            api_version: Abi::Ffi.api_version(),
            backend_config: dictionary(&Call { site: self.site, action: Action::Mpi(mpi) }).into(),
            has_side_effect: true,
            aliases,
            control_predecessor_ids: self.control_predecessors.to_vec(),
            ..Instruction::default()
        };
        let call = self.builder.add_with("custom-call", Shape::tuple(shapes), &operands, rest);

        self.token = self.builder.element(call, results.len(), Shape::token());
        let result = |(index, shape): (usize, &Shape)| {
            let stored = self.builder.element(call, index, shape.as_stored());
            self.builder.view(stored, shape.clone())
        };
        results.iter().enumerate().map(result).collect()
    }
}

fn on(op: Op, scope: Scope<'_>) -> Mpi<'_> {
    Mpi { scope, ..Mpi::new(op) }
}

fn alias(result: usize, operand: usize) -> Alias {
    Alias { result_index: vec![result as i64], operand: operand as i64, ..Alias::default() }
}

/// A call's parameters as the text of an MLIR dictionary, which is how HLO holds them.
fn dictionary(call: &Call<'_>) -> String {
    use hlolink_contract::Value::{Int, Ints, Text};
    let entry = |(name, value)| match value {
        Int(number) => format!("{name} = {number} : i64"),
        Text(text) => format!("{name} = \"{}\"", escaped(text)),
        Ints(numbers) => {
            let numbers = Vec::from_iter(numbers.iter().map(i64::to_string));
            format!("{name} = array<i64: {}>", numbers.join(", "))
        }
    };
    let entries = Vec::from_iter(call.encode_typed().into_iter().map(entry));
    format!("{{{}}}", entries.join(", "))
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            escaped.push(byte.into());
        } else {
            _ = write!(escaped, "\\{byte:02X}");
        }
    }
    escaped
}
