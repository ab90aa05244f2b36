import numpy as np
import pytest

from demitasse.compiler.fillers import fill
from demitasse.protos.schema import message_class
from helpers import assert_close

SHAPE = (200, 50, 2, 2)  # a fan-in of 200 and a fan-out of 800


def filled(shape=SHAPE, **settings):
    return fill(message_class("caffe.FillerParameter")(**settings), shape, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("settings", "mean", "variance"),
    [
        ({"value": 3}, 3, 0),
        ({"type": "uniform", "min": -1, "max": 5}, 2, 3),
        ({"type": "gaussian", "mean": 1, "std": 2}, 1, 4),
        ({"type": "gaussian", "sparse": 100}, 0, 0.5),
        ({"type": "xavier"}, 0, 1 / 200),
        ({"type": "xavier", "variance_norm": "AVERAGE"}, 0, 1 / 500),
        ({"type": "msra", "variance_norm": "FAN_OUT"}, 0, 2 / 800),
    ],
)
def test_moments(settings, mean, variance):
    values = filled(**settings)
    assert values.mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.04)


def test_positive_unitball():
    assert_close(filled(type="positive_unitball").sum((1, 2, 3)), np.ones(200))


@pytest.mark.parametrize("ramp", [[1 / 4, 3 / 4, 3 / 4, 1 / 4], [1 / 2, 1, 1 / 2]])
def test_bilinear(ramp):
    assert_close(filled((2, 1, len(ramp), len(ramp)), type="bilinear")[1, 0], np.outer(ramp, ramp))
