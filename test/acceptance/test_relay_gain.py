import numpy as np
import pytest

import relay as bench


@pytest.fixture(scope="module")
def mnist(assets):
    return bench.load_reduced_mnist(assets / "data/mnist/mnist.npz")


@pytest.mark.parametrize("case", bench.CASES, ids=str)
def test_relay_reaches_95_percent_of_centralized_gain(mnist, case):
    ratios = [
        bench.compute_gain_ratio(
            *bench.partition_frames(*mnist, case, seed), case.picks_per_robot, None, False
        )
        for seed in (0, 1)
    ]
    assert np.mean(ratios) >= 0.95
