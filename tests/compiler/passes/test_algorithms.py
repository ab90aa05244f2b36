from dataclasses import replace

import pytest

from demitasse.codegen.targets import TARGETS
from demitasse.compiler.passes.algorithms import choose_algorithms
from demitasse.ir import ops, tuned
from helpers import assert_leaves_alone, given, graph, parameter, windows

x = given("x", 1, 64, 56, 56)


def conv(size, stride=1, groups=1, dilation=1):
    filters = parameter("w", 64, 64 // groups, size, size)
    return ops.Conv(windows(size, stride, size // 2, size // 2, dilation), groups)(x, filters)


def product(rows):
    return ops.Matmul()(given("rows", rows, 512), parameter("w", 512, 512))


def chosen(value, target, tuning="auto"):
    after = choose_algorithms(graph(y=value), target, 2, tuning)
    after.verify()
    return [
        each.op for each in after if isinstance(each.op, tuned.Tuned) and not isinstance(each.op, tuned.WinogradWeights)
    ]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (conv(1), tuned.Gemm),
        (conv(3), tuned.Winograd),
        (conv(3, dilation=2), tuned.Winograd),
        (conv(3, stride=2, dilation=2), tuned.Gemm),
        (conv(3, groups=64), tuned.Stencil),
        (ops.Pool("max", windows(2, 2))(conv(3)), tuned.Winograd),
        (ops.Pool("max", windows(3, 2))(x), tuned.Stencil),
        (ops.LRN(5, 1, 0.75, 1)(x), tuned.ChannelSum),
        (product(1), tuned.Gemv),
        (product(64), tuned.Gemm),
    ],
)
def test_choices(value, kind):
    for target in TARGETS.values():
        (op,) = chosen(value, target)
        assert type(op) is kind
        if tile := getattr(op, "tile", None):
            assert tile.rows * tile.vectors + min(tile.rows, tile.vectors) < target.registers
        assert chosen(value, target, "off") == []


def test_products_are_crossed_only_where_adders_repay_the_packing():
    def kinds(channels, target, filters=parameter):
        value = ops.Conv(windows(1), 1)(given("x", 1, channels, 14, 14), filters("w", channels, channels, 1, 1))
        return {type(op) for op in chosen(value, target)}

    plain = TARGETS["x86-64-v4"]
    zen = replace(plain, has_adders=True)
    assert kinds(512, zen) == {tuned.Crossed}
    assert kinds(512, plain) == kinds(16, zen) == kinds(4096, zen) == kinds(512, zen, given) == {tuned.Gemm}


@pytest.mark.parametrize(
    ("side", "is_scaled", "is_copied"), [(512, False, False), (512, True, True), (24, False, True)]
)
def test_a_picture_is_padded_only_if_it_is_copied_anyway_or_is_mostly_border(side, is_scaled, is_copied):
    picture, padded = given("x", 16, 3, side, side), windows(3, 2, 1, 1)
    value = ops.Conv(padded)(picture * 2 if is_scaled else picture, parameter("w", 96, 3, 3, 3))
    (op,) = chosen(value, TARGETS["x86-64-v3"])
    assert op.windows == (windows(3, 2) if is_copied else padded)


def test_elementwise_work_is_left_alone():
    assert_leaves_alone(lambda each: choose_algorithms(each, TARGETS["x86-64"]), graph(y=abs(x) + 1))
