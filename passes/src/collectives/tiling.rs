//! Finds which rank holds which part of each argument and result.

use hlolink_dialect::ir::{Op, attributes, structure};
use melior::ir::Attribute;
use melior::ir::operation::OperationLike;

use super::kind::spans_devices;
use super::manual::{self, Inlined};
use super::mesh::{Layout, Mesh};
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;

/// How an array is cut into tiles of one shape, and who holds them. The default is a whole array
/// on every rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tiling {
    /// The number of tiles along each of the first dimensions. Any others are not cut.
    pub counts: Vec<i64>,
    /// Every rank once: those that hold the first tile, then as many that hold the second, and so
    /// on in row-major order.
    pub holders: Vec<i64>,
}

/// Who must make a module the program of one rank.
#[derive(Clone, Debug)]
pub enum Sharding {
    /// `--stablehlo-collectives-to-mpi` can. These are the tilings of the arguments and of the
    /// results, tokens too, as far as the module says.
    Manual([Vec<Option<Tiling>>; 2]),
    /// Only XLA's partitioner can.
    Automatic,
}

/// Finds out by trying, which leaves the module fit for nothing else.
pub fn sharding<'c>(module: Op<'c>, main: Op<'c>, rewriter: &Rewriter) -> Sharding {
    let Ok(inlined) = manual::inline(module, &Symbols::of(module), rewriter) else {
        return Sharding::Automatic;
    };
    let ops = structure::descendants(module);
    if ops
        .iter()
        .map(|&op| structure::name(op))
        .any(|name| name.starts_with("sdy.") && name != "sdy.mesh")
    {
        return Sharding::Automatic;
    }
    let for_all = |tiling: Option<Tiling>| {
        structure::signature(main).map(|types| vec![tiling.clone(); types.len()])
    };
    Sharding::Manual(match inlined {
        Some(Inlined { function, mesh, layouts })
            if structure::id(function) == structure::id(main) =>
        {
            layouts.map(|side| side.iter().map(|layout| tiling(main, &mesh, layout)).collect())
        }
        Some(_) => for_all(None),
        // It is one device's program already, and no longer says what its arrays are parts of.
        None if ops.iter().any(|&op| spans_devices(op)) => for_all(None),
        None => for_all(Some(Tiling::default())),
    })
}

/// The numbers of replicas and of partitions. A module that does not state the second has as many
/// as its largest mesh.
pub fn devices(module: Op<'_>) -> [i64; 2] {
    let stated = |name| attributes::get(module, name).and_then(attributes::as_number);
    let largest_mesh = || {
        let size = |op| {
            let mesh = Mesh::in_attribute(op, attributes::get(op, "mesh")?, &Symbols::default())?;
            Some(mesh.axes.iter().map(|(_, size)| size).product())
        };
        structure::find_all(module, &["sdy.mesh"]).into_iter().filter_map(size).max()
    };
    let partitions = stated("mhlo.num_partitions").or_else(largest_mesh);
    [stated("mhlo.num_replicas").unwrap_or(1), partitions.unwrap_or(1)]
}

/// The `counts` that a `#sdy.sharding` on this op asks for.
pub fn declared_counts<'c>(
    op: Op<'c>,
    sharding: Attribute<'c>,
    symbols: &Symbols<'c>,
) -> Option<Vec<i64>> {
    let mesh = Mesh::in_attribute(op, sharding, symbols)?;
    counts(&mesh, &mesh.layouts(sharding).pop()??)
}

fn tiling(op: Op<'_>, mesh: &Mesh, layout: &Layout) -> Option<Tiling> {
    let layout = layout.as_ref()?;
    // The devices of a group along these axes hold one tile each, in order.
    let names: Vec<_> = layout.iter().map(|(_, name)| format!("\"{name}\"")).collect();
    let axes = attributes::parse(op.context(), &format!("{{axes = [{}]}}", names.join(", ")))?;
    let groups = mesh.groups(axes)?;
    let tiles = groups.first()?.len();
    let holders = (0..tiles).flat_map(|tile| groups.iter().map(move |group| group[tile]));
    Some(Tiling { counts: counts(mesh, layout)?, holders: holders.collect() })
}

fn counts(mesh: &Mesh, layout: &[(usize, String)]) -> Option<Vec<i64>> {
    let mut counts: Vec<i64> = Vec::new();
    for (dim, name) in layout {
        let (_, size) = mesh.axes.iter().find(|(axis, _)| axis == name)?;
        counts.resize(counts.len().max(dim + 1), 1);
        counts[*dim] = counts[*dim].checked_mul(*size)?;
    }
    Some(counts)
}
