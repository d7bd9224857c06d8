//! Encodes custom calls, as the passes do.

use std::collections::{BTreeMap, BTreeSet};

use hlolink_contract::{
    Abi, Action, Call, Code, DType, Kernel, Mpi, Op, Platform, Reduction, Scope, Target, Value,
    limits,
};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::invalid;

/// A typed call's target, and the entries of its `backend_config`.
#[pyclass(frozen, get_all)]
pub struct Encoded {
    target: String,
    config: Vec<(&'static str, Py<PyAny>)>,
}

/// The fields of `hlolink._mpi.Call` that travel.
#[derive(FromPyObject)]
pub struct MpiCall {
    op: String,
    site: String,
    reduction: String,
    root: i64,
    split_axis: i64,
    concat_axis: i64,
    split_counts: Vec<i64>,
    concat_counts: Vec<i64>,
    has_status: bool,
    send_tag: i64,
    recv_tag: i64,
    send_tags: Vec<i64>,
    recv_tags: Vec<i64>,
    any_source: bool,
    known_destinations: Vec<i64>,
    known_sources: Vec<i64>,
    comm: Option<String>,
    groups: Option<Vec<Vec<i64>>>,
    plan: Option<String>,
    hints: Option<Vec<(String, String)>>,
    derivative: String,
    checks_cotangents: bool,
}

/// The fields of `hlolink.kernels._call.Native`.
#[derive(FromPyObject)]
pub struct NativeKernel {
    symbol: String,
    convention: String,
    library: Option<String>,
    code: Option<Vec<u8>>,
}

/// `arrays` is how many the call moves.
#[pyfunction]
pub fn encode_mpi(
    python: Python<'_>,
    call: MpiCall,
    arrays: usize,
    platform: &str,
) -> PyResult<Encoded> {
    let groups = call.groups.as_ref().map(|groups| {
        (groups.concat(), Vec::from_iter(groups.iter().map(|group| group.len() as i64)))
    });
    let hints = call
        .hints
        .as_ref()
        .map(|hints| Mpi::encode_hints(&BTreeMap::from_iter(hints.iter().cloned())));
    let scope = match (&call.comm, &groups) {
        (Some(name), _) => Scope::Named(name),
        (_, Some((ranks, sizes))) => Scope::Groups { ranks, sizes },
        _ => Scope::World,
    };
    let mpi = Mpi { scope, hints: hints.as_deref(), ..call.parameters()? }.on_tensors(arrays);
    let known = |peers: &[i64]| match platform {
        // All the arrays of an `isend` or an `irecv` have its one peer.
        "cuda" => peers.repeat(mpi.tensors),
        _ => Vec::new(),
    };
    let (destinations, sources) = (known(&call.known_destinations), known(&call.known_sources));
    let mpi = Mpi { known_destinations: &destinations, known_sources: &sources, ..mpi };
    encode(python, &Call { site: &call.site, action: Action::Mpi(mpi) }, platform)
}

/// On the CPU, a kernel's code must also be the call's last tensor operand.
#[pyfunction]
pub fn encode_kernel(
    python: Python<'_>,
    kernel: NativeKernel,
    site: &str,
    initial: Vec<i64>,
    amid_communication: bool,
    platform: &str,
) -> PyResult<Encoded> {
    let digest = kernel.code.as_deref().map(hlolink_contract::digest);
    let image = kernel.code.as_deref().filter(|_| platform == "cuda").map(Code::encode_image);
    let code = match (&digest, &image) {
        (Some(digest), Some(image)) => Code::Inline { digest, image },
        (Some(digest), None) => Code::Embedded { digest, features: "" },
        _ => kernel.library.as_deref().map_or(Code::Hosted, Code::Library),
    };
    let (symbol, convention) = (&kernel.symbol, kernel.convention.parse().map_err(invalid)?);
    let kernel = Kernel {
        code,
        symbol,
        convention,
        initial: &initial,
        amid_communication,
        launches: Default::default(),
    };
    encode(python, &Call { site, action: Action::Kernel(kernel) }, platform)
}

/// The shape that an op which splits or joins makes of an operand's, on so many ranks.
#[pyfunction]
pub fn result_shape(call: MpiCall, operand: Vec<i64>, ranks: i64) -> PyResult<Vec<i64>> {
    call.parameters()?.result_dims(&operand, ranks).ok_or_else(|| {
        let (op, axis) = (&call.op, call.split_axis);
        invalid(format!(
            "{op} cannot cut axis {axis} of shape {operand:?} into {ranks} equal blocks"
        ))
    })
}

/// The same for an op with counts, on one of the ranks.
#[pyfunction]
pub fn uneven_result_shape(
    call: MpiCall,
    operand: Vec<i64>,
    rank: usize,
    ranks: usize,
    is_padded: bool,
) -> PyResult<Vec<i64>> {
    let shape = call.parameters()?.uneven_result_dims(&operand, (rank, ranks), is_padded);
    shape.map_err(|misfit| invalid(format!("{} {misfit}", call.op)))
}

/// Refuses an element type, given by its NumPy name, that the runtime cannot move or cannot reduce so.
#[pyfunction]
pub fn check_element(name: &str, reduction: Option<&str>) -> PyResult<()> {
    let dtype = element(name)?;
    match reduction.map(self::reduction).transpose()? {
        Some(reduction) if !reduction.applies_to(dtype) => {
            Err(PyTypeError::new_err(format!("hlolink cannot reduce {name} with '{reduction}'")))
        }
        _ => Ok(()),
    }
}

/// Refuses a call that is too large, given the number of dimensions of each of its arrays.
#[pyfunction]
pub fn check_limits(operands: Vec<usize>, results: Vec<usize>) -> PyResult<()> {
    limits::check_tensors(operands.into_iter(), results.into_iter())
        .map_err(|fault| invalid(format!("the call {fault}")))
}

/// Which arrays to alias, for an op that works in place on arrays of these sizes in bytes.
#[pyfunction]
pub fn aliased_arrays(bytes: Vec<usize>) -> Vec<usize> {
    hlolink_contract::aliased_tensors(&bytes)
}

/// The names of the targets that the package calls, on one platform or on any.
#[pyfunction]
#[pyo3(signature = (platform=None))]
pub fn targets(platform: Option<&str>) -> Vec<String> {
    Target::all()
        .filter(|target| target.abi == Abi::Ffi)
        .filter(|target| platform.is_none_or(|name| name == target.platform.name()))
        .map(|target| target.to_string())
        .collect()
}

/// The names of the communicators that a module in HLO's text communicates on, in order. The world, with
/// its groups, has an empty one.
#[pyfunction]
pub fn communicators(module: &str) -> Vec<&str> {
    fn quoted<'a>(line: &'a str, after: &str) -> Option<&'a str> {
        Some(line.split_once(after)?.1.split_once('"')?.0)
    }
    let communicates = |line: &&str| {
        let target = quoted(line, "custom_call_target=\"").and_then(Target::parse);
        target.is_some_and(|target| target.op.communicates())
    };
    let names =
        module.lines().filter(communicates).map(|line| quoted(line, " comm = \"").unwrap_or(""));
    BTreeSet::from_iter(names).into_iter().collect()
}

#[pyfunction]
pub fn digest(content: &[u8]) -> String {
    hlolink_contract::digest(content)
}

pub fn element(name: &str) -> PyResult<DType> {
    let known = DType::ALL.iter().find(|dtype| dtype.numpy_name() == name);
    known
        .copied()
        .ok_or_else(|| PyTypeError::new_err(format!("hlolink does not support the dtype {name}")))
}

fn reduction(name: &str) -> PyResult<Reduction> {
    name.parse().map_err(|_| {
        let known: Vec<_> = Reduction::ALL.iter().map(Reduction::to_string).collect();
        invalid(format!("op must be one of {}, not '{name}'", known.join(", ")))
    })
}

impl MpiCall {
    fn parameters(&self) -> PyResult<Mpi<'_>> {
        let Self { root, split_axis, concat_axis, send_tag, recv_tag, any_source, .. } = *self;
        let op: Op = self.op.parse().map_err(invalid)?;
        let (reduction, plan) = (reduction(&self.reduction)?, self.plan.as_deref());
        Ok(Mpi {
            reduction,
            root,
            split_axis,
            concat_axis,
            split_counts: &self.split_counts,
            concat_counts: &self.concat_counts,
            gives_status: self.has_status && op.waits(),
            send_tag,
            recv_tag,
            send_tags: &self.send_tags,
            recv_tags: &self.recv_tags,
            any_source,
            plan,
            derivative: &self.derivative,
            checks_cotangents: self.checks_cotangents,
            ..Mpi::new(op)
        })
    }
}

fn encode(python: Python<'_>, call: &Call<'_>, platform: &str) -> PyResult<Encoded> {
    let platform: Platform = platform.parse().map_err(invalid)?;
    let entry = |(name, value)| {
        let value = match value {
            Value::Int(number) => number.into_py_any(python),
            Value::Text(text) => text.into_py_any(python),
            Value::Ints(numbers) => numbers.into_py_any(python),
        };
        value.map(|value| (name, value))
    };
    let target = Target { platform, abi: Abi::Ffi, op: call.action.op() }.to_string();
    Ok(Encoded {
        target,
        config: call.encode_typed().into_iter().map(entry).collect::<PyResult<_>>()?,
    })
}
