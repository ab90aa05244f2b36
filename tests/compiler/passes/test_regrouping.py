import pytest

from demitasse.compiler.passes import regrouping
from demitasse.ir import ops
from demitasse.ir.evaluate import evaluate
from helpers import assert_close, given, graph, normal, windows

x = given("x", 2, 12, 5, 6)


def assert_same(first, second, filters):
    results = evaluate(graph(first=first, second=second), {"x": normal(*x.shape), "w": normal(*filters.shape)})
    assert_close(results["first"], results["second"])


@pytest.mark.parametrize("count", [2, 3, 6])
def test_merged_groups(count):
    op, filters = ops.Conv(windows(3), 6), given("w", 18, 2, 3, 3)
    assert_same(regrouping.merged(x, filters, op, count), op(x, filters), filters)


@pytest.mark.parametrize("count", [2, 3])
def test_a_sum_in_parts(count):
    filters = given("w", 7, 12, 3, 3)
    parts = ops.Conv(windows(3), count)(x, regrouping.split_filters(filters, count))
    assert_same(regrouping.summed(parts, count), ops.Conv(windows(3))(x, filters), filters)
