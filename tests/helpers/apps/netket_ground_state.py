"""NetKet looks for an Ising chain's ground state, with samples that it splits over the devices."""

import jax
import netket as nk

graph = nk.graph.Chain(16)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes)
sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=32)
state = nk.vqs.MCState(sampler, nk.models.RBM(alpha=1), n_samples=1024, seed=0, sampler_seed=1)
driver = nk.driver.VMC(
    nk.operator.Ising(hilbert, graph, h=1.0),
    nk.optimizer.Sgd(0.02),
    variational_state=state,
    preconditioner=nk.optimizer.SR(diag_shift=0.1),
)
driver.run(10, show_progress=False)
assert len(state.samples.sharding.device_set) == jax.device_count()
if jax.process_index() == 0:
    print("result", driver.energy.mean.real, driver.energy.variance)
