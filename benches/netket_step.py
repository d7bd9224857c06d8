"""Prints the milliseconds and the energy of a NetKet step. usage: netket_step.py hlolink|gloo"""

import statistics
import sys
import time

import gloo
import hlolink
import jax

STEPS = 9

if sys.argv[1] == "gloo":
    gloo.join()
else:
    hlolink.distributed.initialize()

import netket as nk  # noqa: E402

graph = nk.graph.Chain(16)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes)
sampler = nk.sampler.MetropolisLocal(hilbert)
state = nk.vqs.MCState(sampler, nk.models.RBM(), seed=0, sampler_seed=1)
driver = nk.driver.VMC(
    nk.operator.Ising(hilbert, graph, h=1.0),
    nk.optimizer.Sgd(0.02),
    variational_state=state,
    preconditioner=nk.optimizer.SR(),
)
# The first steps compile.
driver.run(3, show_progress=False)
times = []
for _ in range(STEPS):
    start = time.perf_counter()
    driver.run(1, show_progress=False)
    jax.block_until_ready(state.parameters)
    times.append(time.perf_counter() - start)
energy = float(driver.energy.mean.real)
if jax.process_index() == 0:
    print("\nmilliseconds", 1000 * statistics.median(times), energy)
