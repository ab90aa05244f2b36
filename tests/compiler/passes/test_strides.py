from demitasse.compiler.passes.strides import hoist_strides
from demitasse.ir import build, ops
from helpers import assert_leaves_alone, assert_rewrites, assert_same_values, given, graph, parameter, windows

x, pointwise = given("x", 1, 2, 7, 7), parameter("v", 3, 2, 1, 1)
block = build.maximum(ops.Conv(windows(3, 1, 1, 1))(x, parameter("w", 2, 2, 3, 3)) + x, 0)


def test_a_stride_moves_up_through_a_residual_block():
    assert_rewrites(
        hoist_strides,
        graph(y=ops.Conv(windows(1, 2))(block, pointwise)),
        """
        %0 = input("x") : 1x2x7x7
        %1 = parameter("w") : 2x2x3x3
        %2 = parameter("v") : 3x2x1x1
        %3 = conv(%0, %1, windows=[k3s2p1:1,k3s2p1:1]) : 1x2x4x4
        %4 = slice(%0, starts=[0,0,0,0], steps=[1,1,2,2]) : 1x2x4x4
        %5 = add(%3, %4) : 1x2x4x4
        %6 = max(%5, 0) : 1x2x4x4
        %7 = conv(%6, %2, windows=[k1,k1]) : 1x3x4x4
        %8 = output(%7, "y") : 1x3x4x4
        """,
    )


def test_a_value_that_is_also_needed_whole_is_computed_once():
    before = graph(y=ops.Conv(windows(1, 2))(block, pointwise), whole=block)
    after = hoist_strides(before)
    assert [value.op.windows for value in after if isinstance(value.op, ops.Conv)] == [windows(3, 1, 1, 1), windows(1)]
    assert_same_values(before, after)


def test_padded_and_wider_filters_are_left_alone():
    assert_leaves_alone(hoist_strides, graph(y=ops.Conv(windows(1, 2, 1, 1))(block, pointwise)))
    assert_leaves_alone(hoist_strides, graph(y=ops.Conv(windows(2, 2))(block, parameter("v", 3, 2, 2, 2))))
