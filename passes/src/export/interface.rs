//! Reads what a module's `@main` takes and returns.

use std::fmt;

use hlolink_contract::{DType, Platform, TensorType};
use hlolink_dialect::ir::{Error, Op, Val, attributes, structure, types};
use melior::ir::{Type, ValueLike};

use super::platform;
use crate::collectives::{self, SHARDINGS, Sharding};
use crate::entry::{self, Side};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;
use crate::{calls, custom_call};

/// What a caller must know of a module. Its arrays are whole ones, not shards.
#[derive(Clone, Debug)]
pub struct Interface {
    pub arguments: Vec<Port>,
    pub results: Vec<Port>,
    /// Whether the first argument picks one of several platforms.
    pub platform_index: PlatformIndex,
    /// The platform of its first call that is lowered already.
    pub lowered_for: Option<Platform>,
    pub replicas: i64,
    pub partitions: i64,
    pub sharding: Sharding,
}

/// An argument or a result that is a tensor.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: Option<String>,
    pub dtype: DType,
    /// A symbolic dimension is negative.
    pub dims: Vec<i64>,
    /// Its place in the signature, where tokens count too.
    pub position: usize,
    /// The number of tiles along each of its first dimensions, if it has a sharding that says.
    pub declared_counts: Option<Vec<i64>>,
    /// Whether its value is the sum of what several devices hold.
    pub is_unreduced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlatformIndex {
    Absent,
    /// The program is the same on each platform.
    Unused,
    Used,
}

/// A `@main` that checks symbolic shapes, or picks a platform, calls the user's function by this name.
const WRAPPED: &[u8] = b"_wrapped_jax_export_main";

/// It leaves the module fit for nothing else.
pub fn describe<'c>(module: Op<'c>, rewriter: &Rewriter) -> Result<Interface, Error<'c>> {
    let main = entry::find(module, "main")?;
    let symbols = Symbols::of(module);
    let [inputs, outputs] = Side::both(main);
    let (mut arguments, mut results) =
        (ports(main, &inputs, &symbols)?, ports(main, &outputs, &symbols)?);
    let names = argument_names(main, &symbols);
    for port in &mut arguments {
        port.name = names[port.position].clone();
    }
    for port in &mut results {
        port.name = text(&outputs, port.position, "jax.result_info");
    }
    let platform_index = match platform::argument(main) {
        None => PlatformIndex::Absent,
        Some(index) if platform::is_read(index, module, &symbols) => PlatformIndex::Used,
        Some(_) => PlatformIndex::Unused,
    };
    let lowered = structure::descendants(module).into_iter().find_map(custom_call::target);
    let lowered_for = lowered.map(|target| target.platform);
    let [replicas, partitions] = collectives::devices(module);
    let sharding = collectives::sharding(module, main, rewriter);
    Ok(Interface {
        arguments,
        results,
        platform_index,
        lowered_for,
        replicas,
        partitions,
        sharding,
    })
}

impl Port {
    pub fn is_symbolic(&self) -> bool {
        self.dims.iter().any(|&dim| dim < 0)
    }

    pub fn r#type(&self) -> TensorType {
        TensorType { dtype: self.dtype, dims: self.dims.clone() }
    }
}

/// Its type, as MLIR spells it.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor<")?;
        for &dim in &self.dims {
            if dim < 0 { write!(f, "?x")? } else { write!(f, "{dim}x")? }
        }
        write!(f, "{}>", self.dtype)
    }
}

/// They have no names yet.
fn ports<'c>(main: Op<'c>, side: &Side<'c>, symbols: &Symbols<'c>) -> Result<Vec<Port>, Error<'c>> {
    let port = |(index, position): (usize, usize)| {
        let (dtype, dims) = tensor(side.types[position])
            .map_err(|fault| Error::new(main, format!("{} {index} {fault}", side.role)))?;
        let sharding = side.attribute(position, SHARDINGS[0]);
        let counts = sharding.and_then(|value| collectives::declared_counts(main, value, symbols));
        Ok(Port {
            name: None,
            dtype,
            dims,
            position,
            declared_counts: counts,
            is_unreduced: sharding.is_some_and(|value| value.to_string().contains(" unreduced=")),
        })
    };
    side.tensor_positions().enumerate().map(port).collect()
}

/// As `static_tensor`, but that dimensions may be symbolic.
fn tensor(r#type: Type<'_>) -> Result<(DType, Vec<i64>), String> {
    if let Some((dims, element)) = types::shape(r#type)
        && dims.iter().any(|&dim| dim < 0)
        && let Some(dtype) = types::dtype(element)
    {
        return Ok((dtype, dims));
    }
    types::static_tensor(r#type).map(|tensor| (tensor.dtype, tensor.dims))
}

/// The name of each argument of `main`, tokens too.
fn argument_names<'c>(main: Op<'c>, symbols: &Symbols<'c>) -> Vec<Option<String>> {
    let mut names = own_names(main);
    let calls = structure::find_all(main, &["func.call"]);
    let call = calls.into_iter().find(|&call| calls::callee(call) == Some(WRAPPED));
    if let (Some(call), Some(wrapped)) = (call, symbols.find(main, WRAPPED)) {
        let passed: Vec<_> =
            structure::operands(call).into_iter().zip(own_names(wrapped)).collect();
        for (name, argument) in names.iter_mut().zip(arguments(main)) {
            if name.is_none() {
                *name =
                    passed.iter().find(|pair| pair.0 == argument).and_then(|pair| pair.1.clone());
            }
        }
    }
    names
}

/// JAX gives an argument its name as a location. It has also used attributes.
fn own_names(function: Op<'_>) -> Vec<Option<String>> {
    let [inputs, _] = Side::both(function);
    let name = |(position, argument): (usize, Val<'_>)| {
        let location = argument.location();
        if location.is_name() {
            let name = attributes::identifier_bytes(location.name_value());
            return Some(String::from_utf8_lossy(name).into_owned());
        }
        text(&inputs, position, "jax.arg_info")
            .or_else(|| text(&inputs, position, platform::GLOBAL_CONSTANT))
    };
    arguments(function).into_iter().enumerate().map(name).collect()
}

fn arguments(function: Op<'_>) -> Vec<Val<'_>> {
    structure::blocks(function).next().map(structure::arguments).unwrap_or_default()
}

fn text(side: &Side<'_>, position: usize, key: &str) -> Option<String> {
    let text = attributes::as_str(side.attribute(position, key)?)?;
    Some(text.to_owned()).filter(|text| !text.is_empty())
}
