import numpy as np
import pytest

from demitasse.compiler.passes.zeros import has_many_zeros, nonzero_share
from demitasse.ir import build, ops, tuned
from demitasse.ir.evaluate import evaluate
from helpers import given, graph, normal, windows

x = given("x", 1, 4, 6, 6)
rectified = build.maximum(x, 0)


@pytest.mark.parametrize(
    "value",
    [
        rectified,
        build.minimum(rectified, 6),
        rectified * x,
        ops.Pool("max", windows(2, 2))(rectified),
        build.concat([x, rectified], 1),
        build.where(x > 0, x, 0),
    ],
)
def test_zeros_come_through(value):
    assert has_many_zeros(value)


@pytest.mark.parametrize("value", [x, rectified + x, build.maximum(x, 1), build.pad(x, 2, 1, 1), build.exp(rectified)])
def test_other_values_are_dense(value):
    assert not has_many_zeros(value)


unpooled = tuned.Spread(windows(2, 2), "max", (6, 6))(ops.Pool("max", windows(2, 2))(x), tuned.ArgMax(windows(2, 2))(x))


@pytest.mark.parametrize(
    "value",
    [
        rectified,
        ops.Pool("max", windows(2, 2))(rectified),
        build.concat([x, x, rectified], 1),
        unpooled,
        build.where(x > 0, unpooled, 0),
    ],
)
def test_the_guess_is_near_for_noise(value):
    found = evaluate(graph(y=value), {"x": normal(1, 4, 6, 6)})["y"]
    assert nonzero_share(value) == pytest.approx(np.mean(found != 0), abs=0.15)
