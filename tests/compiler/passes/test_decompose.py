import itertools

import pytest

from demitasse.compiler.passes.decompose import decompose, to_plain_loops
from demitasse.ir import ops
from demitasse.ir.ops import Window
from helpers import assert_leaves_alone, assert_rewrites, assert_same_values, given, graph, parameter, windows

x = given("x", 2, 4, 7, 6)
COMPOSITES = (ops.Conv, ops.Deconv, ops.Matmul, ops.Pool, ops.LRN, ops.Softmax)


def assert_decomposes(value):
    before = graph(y=value)
    after = decompose(before).rewrite(to_plain_loops)
    assert not any(isinstance(each.op, COMPOSITES) for each in after)
    assert_same_values(before, after)


def test_softmax():
    assert_rewrites(
        decompose,
        graph(y=ops.Softmax(1)(given("x", 2, 3))),
        """
        %0 = input("x") : 2x3
        %1 = reduce(%0, function=max, axes=[1]) : 2x1
        %2 = sub(%0, %1) : 2x3
        %3 = exp(%2) : 2x3
        %4 = reduce(%3, function=sum, axes=[1]) : 2x1
        %5 = div(1, %4) : 2x1
        %6 = mul(%3, %5) : 2x3
        %7 = output(%6, "y") : 2x3
        """,
    )


def test_what_templates_take_whole_is_left_alone():
    assert_leaves_alone(decompose, graph(a=ops.Pool("max", windows(2))(x), b=ops.LRN(3, 1, 0.75, 1)(x), c=x**0.6))


@pytest.mark.parametrize("exponent", [-3, -0.75, -0.5, 0.25, 1, 2])
def test_powers(exponent):
    before = graph(y=abs(x) ** exponent)
    assert "pow" not in str(list(decompose(before)))
    assert_same_values(before, decompose(before))


def test_plain_loops():
    assert_decomposes(ops.Conv(windows(3, 2, 1, 1, 2), 2)(x, parameter("w", 6, 2, 3, 3)))
    assert_decomposes(ops.Matmul()(given("a", 2, 3), parameter("b", 3, 4)))
    assert_decomposes(ops.LRN(3, 0.5, 0.6, 2)(x))
    for function in ("max", "sum", "mean"):
        assert_decomposes(ops.Pool(function, windows(3, 2, 1, 2))(x))


@pytest.mark.parametrize("size", range(1, 6))
def test_deconvolution(size):
    for stride, pad, dilation, groups in itertools.product((1, 2, 3), (0, 1, 2), (1, 2), (1, 2)):
        both = (Window(size, stride, pad, pad, dilation), Window(2, 2))
        extents = tuple(w.stride * (n - 1) + w.span - 2 * w.before for w, n in zip(both, x.shape[2:], strict=True))
        assert_decomposes(ops.Deconv(both, groups, extents)(x, parameter("w", 4, 3, size, 2)))
