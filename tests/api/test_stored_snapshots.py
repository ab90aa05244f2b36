"""The files in snapshot1/ are of the first snapshot format. Once released, they must never be remade."""

import numpy as np
import pytest

import demitasse
from helpers import ROOT, assert_close

pytestmark = pytest.mark.needs("h5py")


def trained(iterations):
    """The weights and bias that the stored solver reaches, from the textbook's SGD."""
    i = np.arange(7)
    x, y, weights, velocity = np.c_[i / 4, (1 - i) / 4, np.ones(7)], i / 2, np.zeros(3), 0
    for iteration in range(iterations):
        rows = np.arange(2 * iteration, 2 * iteration + 2) % 7
        gradient = (x[rows] @ weights - y[rows]) @ x[rows] / 2
        velocity = 0.5 * velocity + (0.25 if iteration < 2 else 0.125) * gradient
        weights = weights - velocity
    return weights


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_weights_history_data_position_and_state_all_come_back(monkeypatch, suffix):
    monkeypatch.chdir(ROOT / "tests/api/snapshot1")
    solver = demitasse.Solver("solver.prototxt")
    solver.restore(f"net_iter_3.solverstate{suffix}")
    assert solver.iter == 3
    for iterations in (3, 4, 5):
        assert_close(np.concatenate([blob.data.ravel() for blob in solver.net.params["fit"]]), trained(iterations))
        assert solver.net._store.arrays["passes@4"] == iterations
        solver.step(1)
