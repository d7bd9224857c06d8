//! Refuses the ops that a host with one device and no Python would crash on, wait on, or get wrong.

use hlolink_dialect::ir::{Error, Op, attributes, structure};

use super::graph::{CallGraph, functions_in};
use crate::{collectives, custom_call};

const CALLS_PYTHON: &str = "calls back into the Python process that made this module, as \
    jax.debug.print, pure_callback and io_callback do; remove it, and export the module again";
const NEEDS_HOST: &str = "exchanges data with the process that made this module; \
    pass that data as an argument or a result";
const SPANS_DEVICES: &str = "is part of a program for several devices; \
    pass --collectives or --global to run it on MPI, with one rank for each device";

/// Targets that hold the address of a Python object, or a key to one, without saying so in their name.
const PYTHON_TARGETS: [&str; 3] =
    ["CustomSPMDPartitioning", "InspectSharding", "tf.call_tf_function"];

/// What a `shard_map` becomes in other forms than Shardy's own.
const SHARD_MAP_TARGETS: [&str; 2] = ["SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape"];

/// Checks that no op needs the process that made the module.
pub fn check_self_contained<'c>(graph: &CallGraph<'c>) -> Result<(), Error<'c>> {
    for op in graph.functions.iter().flat_map(|function| structure::descendants(function.op)) {
        if let Some(target) = custom_call::target_name(op).filter(|name| is_python_target(name)) {
            return Err(Error::new(op, format!("@{target} {CALLS_PYTHON}")));
        }
        if is_host_transfer(op) {
            return Err(Error::new(op, NEEDS_HOST));
        }
    }
    Ok(())
}

/// Checks that no op needs another device.
pub fn check_one_device(module: Op<'_>) -> Result<(), Error<'_>> {
    let has_several_devices = ["mhlo.num_replicas", "mhlo.num_partitions"]
        .into_iter()
        .any(|name| attributes::get(module, name).and_then(attributes::as_number) > Some(1));
    for op in functions_in(module).flat_map(structure::descendants) {
        if names_another_device(op) || (has_several_devices && is_per_device(op)) {
            return Err(Error::new(op, SPANS_DEVICES));
        }
    }
    Ok(())
}

/// JAX's callbacks are `xla_ffi_python_cpu_callback`, `xla_buffer_python_gpu_callback` and the like.
fn is_python_target(name: &str) -> bool {
    let is_callback =
        name.starts_with("xla_") && name.contains("_python_") && name.ends_with("_callback");
    is_callback || PYTHON_TARGETS.contains(&name)
}

fn is_host_transfer(op: Op<'_>) -> bool {
    match structure::name(op) {
        "stablehlo.infeed" | "stablehlo.outfeed" => true,
        "stablehlo.send" | "stablehlo.recv" => {
            attributes::get(op, "is_host_transfer").and_then(attributes::as_bool) == Some(true)
        }
        _ => false,
    }
}

/// XLA runs such a collective on one device without a word, as if that were the whole group.
fn names_another_device(op: Op<'_>) -> bool {
    is_per_device(op)
        && ["replica_groups", "source_target_pairs"]
            .into_iter()
            .filter_map(|name| attributes::as_i64_tensor(collectives::attribute(op, name)?))
            .any(|(_, ids)| ids.iter().any(|&id| id > 0))
}

/// Whether what the op gives depends on which devices there are.
fn is_per_device(op: Op<'_>) -> bool {
    structure::name(op) == collectives::MANUAL
        || custom_call::target_name(op).is_some_and(|name| SHARD_MAP_TARGETS.contains(&name))
        || collectives::spans_devices(op)
}
