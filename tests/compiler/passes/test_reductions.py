import pytest

from demitasse.compiler.passes.reductions import factor_sums, join_sums_of_products, split_reductions
from demitasse.ir import build, ops
from demitasse.ir.value import Map
from helpers import assert_leaves_alone, assert_same_values, given, graph


def of_kind(after, kind):
    return [value for value in after if isinstance(value.op, kind)]


def product(name, rows):
    return ops.Matmul()(build.transpose(given(f"g{name}", rows, 9), (1, 0)), given(f"x{name}", rows, 8))


def test_shallow_products_are_added_by_one_deep_one():
    before = graph(y=product("a", 1) + given("other", 1, 8) + (product("b", 2) + product("c", 3)))
    after = join_sums_of_products(before)
    assert [value.inputs[1].shape for value in of_kind(after, ops.Matmul)] == [(6, 8)]
    assert_same_values(before, after)


def test_products_that_are_deep_or_needed_apart_stay():
    assert_leaves_alone(join_sums_of_products, graph(y=product("a", 20) + product("b", 20)))
    shown = product("a", 1)
    assert_leaves_alone(join_sums_of_products, graph(y=shown + product("b", 1), z=shown))


def test_a_constant_factor_leaves_the_sum():
    before = graph(y=build.reduce("sum", given("a", 3, 4) * given("c", 1, 4) * given("b", 3, 4), [0]))
    after = factor_sums(before)
    assert [value.shape for value in after if value.op == Map("mul")] == [(3, 4), (1, 4)]
    assert_same_values(before, after)


@pytest.mark.parametrize("function", ["sum", "max"])
def test_a_large_reduction_goes_image_by_image(function):
    before = graph(y=build.reduce(function, given("x", 4, 3, 64, 64), [0, 2, 3]))
    after = split_reductions(before)
    assert [value.op.axes for value in of_kind(after, ops.Reduce)] == [(2, 3), (0,)]
    assert_same_values(before, after)
