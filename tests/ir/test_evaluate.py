"""The evaluator judges the generated code, so here it is judged in turn, by loops over single elements."""

import numpy as np
import pytest

from demitasse.ir import build, ops
from demitasse.ir.evaluate import evaluate
from demitasse.ir.graph import Graph
from demitasse.ir.ops import Window
from demitasse.support.sizes import symbol
from helpers import assert_close, given, graph, normal

WINDOWS = [(Window(3, 2, 1, 1),), (Window(2, 1, 0, 1, 2), Window(3, 2, 2, 0)), (Window(2), Window(1, 2), Window(2, 3))]


def run(function, *arrays):
    named = {f"x{index}": array for index, array in enumerate(arrays)}
    return evaluate(graph(y=function(*(given(name, *np.shape(x)) for name, x in named.items()))), named)["y"]


def taps(windows, extents):
    """Each (place, tap, position in the input) that is not on padding."""
    for place in np.ndindex(*ops.window_places(windows, extents)):
        for tap in np.ndindex(*(window.size for window in windows)):
            at = [p * w.stride - w.before + t * w.dilation for p, t, w in zip(place, tap, windows, strict=True)]
            if all(0 <= i < extent for i, extent in zip(at, extents, strict=True)):
                yield place, tap, at


@pytest.mark.parametrize("windows", WINDOWS)
def test_convolution_and_its_transpose(windows):
    extents = (5, 6, 5)[: len(windows)]
    x, filters = normal(2, 4, *extents), normal(6, 2, *(window.size for window in windows))
    dy = normal(2, 6, *ops.window_places(windows, extents))
    y, dx = np.zeros(dy.shape), np.zeros(x.shape)
    for place, tap, at in taps(windows, extents):
        for output, within in np.ndindex(6, 2):
            weight, channel = filters[output, within, *tap], output // 3 * 2 + within
            y[:, output, *place] += weight * x[:, channel, *at]
            dx[:, channel, *at] += weight * dy[:, output, *place]
    assert_close(run(ops.Conv(windows, 2), x, filters), y, 1e-6)
    assert_close(run(ops.Deconv(windows, 2, extents), dy, filters), dx, 1e-6)


@pytest.mark.parametrize("windows", WINDOWS)
def test_unfold(windows):
    x = normal(2, *(5, 6, 5)[: len(windows)])
    expected = np.full((2, *ops.window_places(windows, x.shape[1:]), *(window.size for window in windows)), 7.0)
    for place, tap, at in taps(windows, x.shape[1:]):
        expected[:, *place, *tap] = x[:, *at]
    assert_close(run(lambda x: build.unfold(x, windows, fill=7), x), expected, 0)


def test_pooling():
    x, windows = normal(1, 1, 4, 4) - 5, (Window(3, 2, 1, 2),) * 2
    largest, sums = np.full((1, 1, 3, 3), -np.inf), np.zeros((1, 1, 3, 3))
    for place, _, at in taps(windows, (4, 4)):
        largest[0, 0, *place] = max(largest[0, 0, *place], x[0, 0, *at])
        sums[0, 0, *place] += x[0, 0, *at]
    assert_close(run(ops.Pool("max", windows), x), largest, 0)
    assert_close(run(ops.Pool("sum", windows), x), sums, 1e-12)
    assert_close(run(ops.Pool("mean", windows), x), sums / np.outer([3, 3, 2], [3, 3, 2]), 1e-12)


def test_lrn_and_softmax():
    x = normal(2, 6, 1, 2)
    lrn, softmax = np.zeros(x.shape), np.zeros(x.shape)
    for n, c, i, j in np.ndindex(*x.shape):
        lrn[n, c, i, j] = x[n, c, i, j] / (2 + 0.5 / 5 * sum(x[n, max(c - 2, 0) : c + 3, i, j] ** 2)) ** 0.75
        softmax[n, c, i, j] = 1 / sum(np.exp(x[n, :, i, j] - x[n, c, i, j]))
    assert_close(run(ops.LRN(5, 0.5, 0.75, 2), x), lrn, 1e-6)
    assert_close(run(ops.Softmax(1), x), softmax, 1e-6)


def test_selection():
    table = [[1, 5, 5], [4, 3, 2]]
    assert run(ops.TopK(2), table).tolist() == [[2, 1], [0, 1]]
    assert run(ops.Gather(1), table, [[0], [2]]).tolist() == [[1], [2]]
    assert run(build.take_rows, table, [1, 1, 0]).tolist() == [table[1], table[1], table[0]]
    assert run(lambda x: build.narrow(x, 1, 2, 2, step=-2), table).tolist() == [[5, 1], [2, 4]]
    assert run(ops.Matmul(), table, [[1], [10], [100]]).tolist() == [[551], [234]]


def test_sizes_come_from_the_inputs_and_the_data():
    n, count = symbol("n", 1), symbol("count", 1)
    x = given("x", n)
    found = build.narrow(ops.Nonzero(count)(x), 0, 1, count)
    assert evaluate(graph(y=found * n), {"x": [0, 2, 0, -1, 0]})["y"].tolist() == [5, 15]


def test_an_assignment_comes_after_every_read():
    state = ops.State((), "total")()
    results = evaluate(Graph([ops.Assign()(state, state + 1), ops.Output("y")(state * 10)]), {"total": 2})
    assert results == {"total": 3, "y": 20}
