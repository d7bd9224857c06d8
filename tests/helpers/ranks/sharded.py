"""What the sharded programs share. Each runs on ranks, or in one process that has as many devices.

usage: PROGRAM.py DEVICES [ARGUMENT...]
"""

import pickle
import sys

import hlolink
import jax
import numpy as np
from jax.sharding import NamedSharding

COUNT = int(sys.argv[1])
IS_ALONE = hlolink.size() == 1
jax.config.update("jax_enable_x64", True)
if IS_ALONE:
    jax.config.update("jax_num_cpu_devices", COUNT)
else:
    hlolink.distributed.initialize()
DEVICES = jax.devices()
_shards = {}


def mesh_of(order, shape, names="xyz"):
    return jax.sharding.Mesh(np.array(DEVICES)[order].reshape(shape), tuple(names[: len(shape)]))


def place(array, mesh, spec):
    return jax.make_array_from_callback(
        array.shape, NamedSharding(mesh, spec), lambda at: array[at]
    )


def record(name, arrays):
    for number, array in enumerate(jax.tree.leaves(arrays)):
        for shard in array.addressable_shards:
            _shards[name, number, DEVICES.index(shard.device)] = np.asarray(shard.data)


def save():
    with open("alone.pickle" if IS_ALONE else f"rank{hlolink.rank()}.pickle", "wb") as file:
        pickle.dump(_shards, file)
