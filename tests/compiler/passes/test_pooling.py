import pytest

from demitasse.compiler.passes.pooling import hoist_pooling, pair_maxima
from demitasse.ir import build, ops, tuned
from helpers import assert_leaves_alone, assert_rewrites, given, graph, parameter, windows

conv = ops.Conv(windows(3))(given("x", 1, 2, 6, 6), parameter("w", 3, 2, 3, 3))
bias, halve = parameter("b", 1, 3, 1, 1), ops.Pool("max", windows(2, 2))
relu = build.maximum(conv + bias, 0)


def test_pooling_moves_before_bias_and_relu():
    assert_rewrites(
        hoist_pooling,
        graph(y=halve(relu)),
        """
        %0 = input("x") : 1x2x6x6
        %1 = parameter("w") : 3x2x3x3
        %2 = conv(%0, %1, windows=[k3,k3]) : 1x3x4x4
        %3 = parameter("b") : 1x3x1x1
        %4 = pool(%2, function=max, windows=[k2s2,k2s2]) : 1x3x2x2
        %5 = add(%4, %3) : 1x3x2x2
        %6 = max(%5, 0) : 1x3x2x2
        %7 = output(%6, "y") : 1x3x2x2
        """,
    )


@pytest.mark.parametrize(
    "outputs",
    [
        pytest.param({"y": halve(conv * bias)}, id="a scale may be negative"),
        pytest.param({"y": halve(conv + given("other", 1, 3, 4, 4))}, id="a shift by pixel"),
        pytest.param({"y": ops.Pool("sum", windows(2, 2))(relu)}, id="a sum"),
        pytest.param({"y": ops.Pool("max", windows(3, 2))(relu)}, id="overlapping windows"),
        pytest.param({"y": halve(relu), "also": relu}, id="another user"),
    ],
)
def test_left_alone(outputs):
    assert_leaves_alone(hoist_pooling, graph(**outputs))


def test_maxima_and_their_taps_are_found_together():
    x = given("x", 2, 3, 6, 6)
    pooled, taps = tuned.Stencil(windows(2, 2), 3, "max")(x), tuned.ArgMax(windows(2, 2))(x)
    after = pair_maxima(graph(y=pooled, taps=taps))
    assert [type(value.op) for value in after if isinstance(value.op, tuned.Tuned)] == [tuned.MaxAndArg]
    assert [value.op.starts[0] for value in after if isinstance(value.op, ops.Slice)] == [0, 2]
    assert_leaves_alone(pair_maxima, graph(y=pooled, taps=taps, also=abs(x)))
    assert_leaves_alone(pair_maxima, graph(y=pooled, taps=tuned.ArgMax(windows(3, 2))(x)))
