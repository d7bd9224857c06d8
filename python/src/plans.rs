//! The plan builder.

use std::collections::BTreeMap;

use hlolink_plans::{self as plans, Plan, Spec};
use pyo3::prelude::*;

use crate::invalid;

/// A chunk of one rank's input, output or scratch memory.
#[pyclass(frozen, from_py_object, module = "hlolink.plans")]
#[derive(Clone)]
pub struct Chunk(plans::Chunk);

/// Writes a collective as sends, reductions and copies of chunks.
#[pyclass(module = "hlolink.plans")]
pub struct Builder(Option<plans::Builder>);

#[pymethods]
impl Builder {
    #[new]
    #[pyo3(signature = (name, collective, ranks, *, chunks = 1, root = 0, ranks_per_node = None, sizes = (0, u64::MAX), tags = BTreeMap::new()))]
    #[expect(clippy::too_many_arguments, reason = "Python passes most by keyword")]
    fn new(
        name: &str,
        collective: &str,
        ranks: u16,
        chunks: usize,
        root: usize,
        ranks_per_node: Option<usize>,
        sizes: (u64, u64),
        tags: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let unknown = |_| {
            invalid(format!(
                "collective must be allreduce, allgather, reducescatter, alltoall or broadcast, not '{collective}'"
            ))
        };
        let mut spec = Spec::new(name, collective.parse().map_err(unknown)?, ranks.into());
        spec = ranks_per_node.into_iter().fold(spec, Spec::ranks_per_node);
        (spec.root, spec.sizes, spec.tags) = (root, sizes.0..=sizes.1, tags);
        Ok(Self(Some(plans::Builder::new(&spec, chunks))))
    }

    /// Gives a chunk of a rank's input.
    #[pyo3(signature = (rank, index = 0))]
    fn input(&mut self, rank: usize, index: usize) -> PyResult<Chunk> {
        Ok(Chunk(self.open()?.input(rank, index)))
    }

    /// Gives a chunk of a rank's output.
    #[pyo3(signature = (rank, index = 0))]
    fn output(&mut self, rank: usize, index: usize) -> PyResult<Chunk> {
        Ok(Chunk(self.open()?.output(rank, index)))
    }

    /// Gives the chunk as it is on that rank.
    fn send(&mut self, chunk: Chunk, to: usize) -> PyResult<Chunk> {
        Ok(Chunk(self.open()?.send(chunk.0, to)))
    }

    /// Gives the reduction of some chunks, on the rank of the first.
    fn reduce(&mut self, chunks: Vec<Chunk>) -> PyResult<Chunk> {
        match Vec::from_iter(chunks.into_iter().map(|chunk| chunk.0)) {
            none if none.is_empty() => Err(invalid("a reduction needs a chunk")),
            chunks => Ok(Chunk(self.open()?.reduce(&chunks))),
        }
    }

    /// Copies one chunk to another.
    fn copy(&mut self, source: Chunk, to: Chunk) -> PyResult<()> {
        self.open().map(|builder| builder.copy(source.0, to.0))
    }

    /// Checks the plan, and gives its JSON.
    fn finish(&mut self) -> PyResult<String> {
        let checked = self.0.take().ok_or_else(finished)?.finish().and_then(Plan::check);
        Ok(checked
            .map_err(|fault| invalid(format!("the plan is refused: {fault}")))?
            .plan
            .to_json())
    }
}

impl Builder {
    fn open(&mut self) -> PyResult<&mut plans::Builder> {
        self.0.as_mut().ok_or_else(finished)
    }
}

fn finished() -> PyErr {
    invalid("the plan is already finished")
}
