import pytest

from demitasse.compiler.passes.reshaping import as_images, from_images, with_short_filters, without_stride
from demitasse.ir import ops
from demitasse.ir.ops import Window
from helpers import assert_same_values, given, graph, parameter, windows

x = given("x", 2, 4, 7, 6)


@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 2, 0), (7, 2, 3), (5, 3, 1), (4, 2, 2)])
def test_a_stride_becomes_channels(size, stride, pad):
    op, filters = ops.Conv(windows(size, stride, pad, pad)), parameter("w", 3, 4, size, size)
    unstrided = without_stride(x, filters, op)
    assert [window.stride for window in unstrided.op.windows] == [1, 1]
    assert_same_values(graph(y=op(x, filters)), graph(y=unstrided))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("rank", [1, 3, 4])
def test_lines_and_volumes_become_images(rank, groups):
    each = (Window(3, 2, 1, 1), Window(2, 1, 0, 1, 2), Window(1), Window(3, 1, 2, 0))[:rank]
    volume = given("x", 2, 4, *(7, 6, 3, 5)[:rank])
    op, filters = ops.Conv(each, groups), parameter("w", 6, 4 // groups, *(window.size for window in each))
    first, *rest = as_images(volume, filters, op)
    assert {len(term.op.windows) for term in (first, *rest)} == {2}
    assert_same_values(graph(y=op(volume, filters)), graph(y=from_images(sum(rest, first), op(volume, filters))))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("window", [Window(9, 1, 4, 4), Window(5), Window(7, 1, 3, 0), Window(4, 1, 5, 2, 3)])
def test_long_filters_are_cut_up(window, groups):
    op, filters = ops.Conv((window, Window(4, 1, 1, 2)), groups), parameter("w", 6, 4 // groups, window.size, 4)
    first, *rest = with_short_filters(x, filters, op, 3)
    assert max(window.size for term in (first, *rest) for window in term.op.windows) <= 3
    assert_same_values(graph(y=op(x, filters)), graph(y=sum(rest, first)))
