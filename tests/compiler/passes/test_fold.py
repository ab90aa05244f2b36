import pytest

from demitasse.compiler.passes.fold import fold_constants
from demitasse.ir import build, ops
from helpers import assert_leaves_alone, assert_rewrites, assert_same_values, given, graph, parameter, windows

x, filters = given("x", 1, 4, 5, 5), parameter("w", 4, 4, 3, 3)
bias, mean, scale = (parameter(name, 1, 4, 1, 1) for name in ("bias", "mean", "scale"))
conv = ops.Conv(windows(3))(x, filters)


def test_batch_norm_folds_into_the_weights_and_bias():
    assert_rewrites(
        fold_constants,
        graph(y=(conv + bias - mean) * scale),
        """
        %0 = input("x") : 1x4x5x5
        %1 = parameter("w") : 4x4x3x3
        %2 = parameter("bias") : 1x4x1x1
        %3 = parameter("mean") : 1x4x1x1
        %4 = mul(%3, -1) : 1x4x1x1
        %5 = add(%2, %4) : 1x4x1x1
        %6 = parameter("scale") : 1x4x1x1
        %7 = reshape(%6) : 4
        %8 = reshape(%7) : 4x1x1x1
        %9 = mul(%1, %8) : 4x4x3x3
        %10 = conv(%0, %9, windows=[k3,k3]) : 1x4x3x3
        %11 = mul(%5, %6) : 1x4x1x1
        %12 = add(%10, %11) : 1x4x3x3
        %13 = output(%12, "y") : 1x4x3x3
        """,
    )


def test_scales_fold_into_a_product_and_a_deconvolution():
    product = ops.Matmul()(given("rows", 3, 3), parameter("m", 3, 3)) * parameter("columns", 1, 3)
    before = graph(a=product, b=ops.Deconv(windows(3), 1, (7, 7))(x, filters) * scale)
    after = fold_constants(before)
    assert [type(result.inputs[0].op) for result in after.results] == [ops.Matmul, ops.Deconv]
    assert_same_values(before, after)


@pytest.mark.parametrize(
    "outputs",
    [
        pytest.param({"y": conv * scale, "also": conv}, id="another user"),
        pytest.param({"y": conv * given("gate", 1, 4, 1, 1)}, id="scale from an input"),
        pytest.param({"y": conv * parameter("pixels", 1, 1, 3, 3)}, id="scale by pixel"),
        pytest.param({"y": build.maximum(conv, 0) * scale}, id="through a ReLU"),
        pytest.param({"y": (x + bias) * scale}, id="a shift that would cancel"),
        pytest.param({"y": ops.Conv(windows(3))(x, given("w", 4, 4, 3, 3)) * scale}, id="weights from an input"),
        pytest.param({"y": ops.Deconv(windows(1), 2, (5, 5))(x, parameter("g", 4, 2, 1, 1)) * scale}, id="groups"),
    ],
)
def test_left_alone(outputs):
    assert_leaves_alone(fold_constants, graph(**outputs))
