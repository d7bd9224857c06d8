"""The spiking network agrees with NumPy, spike for spike."""

import numpy as np
import pytest
import spiking


@pytest.mark.long
@pytest.mark.parametrize(
    ("ranks", "family", "host"),
    [(None, "", "pjrt"), (2, "openmpi", "jaxlib"), (3, "mpich", "pjrt")],
)
def test_any_rank_count(job, ranks, family, host):
    size = ranks or 1
    shares = [spiking.share(rank, size) for rank in range(size)]
    results = job.run(spiking.program(size), shares, 2, ranks=ranks, family=family, host=host)
    counts, voltage = spiking.simulate_with_numpy()
    assert counts.sum() > 2 * spiking.NEURONS
    np.testing.assert_array_equal(results[0], [counts, voltage])
