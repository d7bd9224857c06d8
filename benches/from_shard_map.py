"""The collectives of a `shard_map` beside the explicit calls, and the cost of their rewrite."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import harness
import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from harness import WORLD, Floats, Loop, show
from jax import lax
from jax.extend import xla
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sizes import HEADLINE

hlolink.distributed.initialize()
MESH = jax.make_mesh((WORLD.size,), ("ranks",), (AxisType.Auto,))
CUT = PartitionSpec("ranks")
AFTER, BEFORE = (WORLD.rank + 1) % WORLD.size, (WORLD.rank - 1) % WORLD.size
RING = [(rank, (rank + 1) % WORLD.size) for rank in range(WORLD.size)]
TURNS = 15

Step = Callable[[jax.Array], jax.Array]
# The explicit call and the sharded one. Each takes the last result, so that it stays in the loop.
CONTESTS: dict[str, tuple[Step, Step]] = {
    "psum": (hlolink.allreduce, lambda x: lax.psum(x, "ranks")),
    "all_gather": (
        lambda x: hlolink.allgather(x[: len(x) // WORLD.size]),
        lambda x: lax.all_gather(x[: len(x) // WORLD.size], "ranks", tiled=True),
    ),
    "ppermute": (
        lambda x: hlolink.sendrecv(x, AFTER, BEFORE),
        lambda x: lax.ppermute(x, "ranks", RING),
    ),
    "all_to_all": (hlolink.alltoall, lambda x: lax.all_to_all(x, "ranks", 0, 0, tiled=True)),
}
# With the calls in a trip. One `psum` overwrites the loop's state. Two calls write to a second
# buffer and back, so XLA copies nothing, and only the explicit allreduce overwrites its operand.
ROWS = [("psum", 1), ("psum", 2), ("all_gather", 1), ("ppermute", 2), ("all_to_all", 2)]


def repeated(step: Step, calls: int) -> Callable[[jax.Array, jax.Array], jax.Array]:
    def trip(_: Any, x: jax.Array) -> jax.Array:
        for _ in range(calls):
            x = step(x)
        return x

    return lambda trips, x: lax.fori_loop(0, trips, trip, x)


def loops(name: str, calls: int, data: Floats) -> list[Loop]:
    explicit, sharded = (repeated(step, calls) for step in CONTESTS[name])
    specs = (PartitionSpec(), CUT)
    run = jax.jit(jax.shard_map(sharded, mesh=MESH, in_specs=specs, out_specs=CUT, check_vma=False))
    whole = jax.make_array_from_process_local_data(NamedSharding(MESH, CUT), data)
    return [
        harness.on(jax.jit(explicit), data),
        lambda trips: run(np.int32(trips), whole).block_until_ready().addressable_data(0),
    ]


def compare_calls() -> int:
    show(
        "collective", "calls_a_trip", "bytes", "explicit_us", "sharded_us", "cost_ratio", "n_wrong"
    )
    all_wrong = 0
    for name, calls in ROWS:
        for size in HEADLINE:
            count = size // 4 * (WORLD.size if name in ["all_gather", "all_to_all"] else 1)
            data = np.arange(count, dtype=np.float32) % 251 + WORLD.rank
            # Two calls can undo each other.
            checked = loops(name, 3, data)
            wrong = harness.count_wrong(checked[1:], 1, np.asarray(checked[0](1)))
            explicit, sharded = harness.microseconds(loops(name, calls, data))
            show(name, calls, size, explicit / calls, sharded / calls, sharded / explicit, wrong)
            all_wrong += wrong
    return all_wrong


def training_step(weights: list[jax.Array], x: jax.Array) -> Any:
    def loss(weights: list[jax.Array]) -> jax.Array:
        y = x
        for layer in weights:
            y = jnp.tanh(y @ layer)
            y = y - y.mean(0)
        return jnp.mean(y**2)

    return jax.grad(loss)(weights)


def seconds_to_compile(spec: PartitionSpec, has_rewrite: bool) -> float:
    xla.clear_hlo_module_transformation("hlolink", platforms="cpu")
    if has_rewrite:
        rewrite = hlolink._sharded._rewrite
        xla.register_hlo_module_transformation(rewrite, name="hlolink", platforms="cpu")
    jax.clear_caches()
    x = jax.ShapeDtypeStruct((64, 64), np.float32, sharding=NamedSharding(MESH, spec))
    lowered = jax.jit(training_step).lower([x] * 30, x)
    start = time.perf_counter()
    lowered.compile()
    return time.perf_counter() - start


def compare_compiles() -> None:
    show("compile", "plain_ms", "rewritten_ms", "cost_ratio")
    for name, spec in [("collectives", CUT), ("none", PartitionSpec())]:
        turns = [
            (seconds_to_compile(spec, False), seconds_to_compile(spec, True)) for _ in range(TURNS)
        ]
        plain, ours = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
        show(name, plain, ours, statistics.median(ours / plain for plain, ours in turns))


if __name__ == "__main__":
    # These differ by less than the machine drifts, so they take many short turns.
    harness.SAMPLES, harness.SAMPLE_SECONDS, harness.FEWEST_TRIPS = 41, 0.02, 4
    wrong = compare_calls()
    compare_compiles()
    sys.exit(int(wrong > 0))
