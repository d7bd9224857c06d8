"""Which Rust modules may use which."""

import graphlib

import pytest
import rust_modules
from jobs import ROOT

# The runtime's layers, from the top, as docs/architecture.md draws them. Its other modules are the base.
LAYERS = ["abi", "handlers", "comm", "kernel", "transport", "pairing", "device", "trace", "mpi"]


def graph_of(source):
    return rust_modules.uses_between_siblings(rust_modules.read(source))


def upward_uses(graph):
    def depth(module):
        return LAYERS.index(module) if module in LAYERS else len(LAYERS)

    top = [(user[0], used[0]) for user in graph for used in graph[user] if len(user) == 1]
    return [(user, used) for user, used in top if depth(used) < depth(user)]


def crate_of(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize("crate", ["runtime", "passes"])
def test_no_modules_form_a_cycle(crate):
    graph = graph_of(ROOT / crate / "src")
    assert len(graph) > 20
    graphlib.TopologicalSorter(graph).prepare()


def test_no_layer_of_the_runtime_uses_one_above_it():
    source = ROOT / "runtime/src"
    assert {folder.name for folder in source.iterdir() if folder.is_dir()} == set(LAYERS)
    assert upward_uses(graph_of(source)) == []


@pytest.mark.parametrize(
    "back",
    [
        "use super::a::A;",
        "use crate::{other, outer::{self, a::{A as Other}}};",
        "use super::A;",
        "use crate::outer::*; fn f() { crate::outer::a::f() }",
    ],
)
def test_a_cycle_is_found_however_it_is_spelled(tmp_path, back):
    texts = {"lib.rs": "", "outer/mod.rs": "pub use a::A;", "outer/a.rs": "use super::b::B;"}
    graph = graph_of(crate_of(tmp_path, texts | {"outer/b.rs": back}))
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(("file", "user"), [("mpi/job.rs", "mpi"), ("error.rs", "error")])
def test_an_upward_use_is_found(tmp_path, file, user):
    texts = {"lib.rs": "", "comm/mod.rs": "", "mpi/mod.rs": "", file: "use crate::comm::Root;"}
    assert upward_uses(graph_of(crate_of(tmp_path, texts))) == [(user, "comm")]
