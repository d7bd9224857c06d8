"""XLA's own psum over gloo, in the same loop as the others."""

import functools
import socket
from typing import Any

import harness
import jax
import numpy as np
from harness import WORLD
from jax.sharding import NamedSharding, PartitionSpec
from jaxlib import _jax
from sizes import HEADLINE


def join() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = WORLD.bcast(f"127.0.0.1:{probe.getsockname()[1]}")
    # JAX has no setting for the interface, and the traffic must stay on this machine.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, interface="lo"
    )
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(address, WORLD.size, WORLD.rank, coordinator_bind_address=address)


def loop(size: int) -> harness.Loop:
    mesh, cut = jax.sharding.Mesh(np.array(jax.devices()), "ranks"), PartitionSpec("ranks")

    def body(trips: jax.Array, data: jax.Array) -> Any:
        return jax.lax.fori_loop(0, trips, lambda _, last: jax.lax.psum(last, "ranks"), data)

    specs = (PartitionSpec(), cut)
    run = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=cut, check_vma=False))
    own = np.ones(size // 4, np.float32)
    data = jax.make_array_from_process_local_data(NamedSharding(mesh, cut), own)
    assert (np.asarray(run(2, data).addressable_data(0)) == WORLD.size**2).all()
    return lambda trips: run(trips, data).block_until_ready()


if __name__ == "__main__":
    join()
    harness.SAMPLES, harness.FEWEST_TRIPS = 5, 5
    harness.show("bytes", "gloo_us")
    for size in HEADLINE:
        harness.show(size, *harness.microseconds([loop(size)]))
