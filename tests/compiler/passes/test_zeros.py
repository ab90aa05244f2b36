import pytest

from demitasse.compiler.passes.zeros import has_many_zeros
from demitasse.ir import build, ops
from helpers import given, windows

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
