import pytest

from demitasse.compiler.passes.stages import StageFinder, image_positions
from demitasse.ir import build, ops
from helpers import given, graph, parameter, windows

x, square = given("x", 6, 2, 8, 8), given("square", 6, 6)
first = ops.Conv(windows(3))(x, parameter("w", 4, 2, 3, 3))
halve = ops.Pool("max", windows(2, 2))


def stages(**outputs):
    return StageFinder(graph(**outputs), 6, 3, large=100, cached=100).stages()


@pytest.mark.parametrize(
    ("value", "positions"),
    [
        (x * parameter("scale", 1, 2, 1, 1), [0]),
        (build.reduce("sum", x, (0, 2)), [0]),
        (build.reduce("max", x, (0, 2)), []),
        (ops.Matmul()(square, square), [0]),
        (ops.Gather(0)(square, square), [1]),
        (ops.Gather(1)(square, square), [0, 1]),
        (build.transpose(square, (1, 0)), []),
        (build.narrow(square, 0, 5, 6, step=-1), []),
        (build.narrow(square, 1, 1, 2), [0]),
        (build.reshape(x, (12, 64)), []),
        (ops.TopK(2)(square), []),
    ],
)
def test_inputs_that_are_read_image_by_image(value, positions):
    assert image_positions(value, 6) == positions


def test_a_stage_ends_at_large_weights():
    pooled = halve(first)
    flat = build.as_matrix(pooled, 1)
    assert stages(y=abs(ops.Matmul()(flat, parameter("large", 36, 500)))) == [[first, pooled, flat]]
    light = ops.Matmul()(flat, parameter("small", 36, 2))
    assert stages(y=light) == [[first, pooled, flat, light]]


def test_nothing_is_gained_where_the_whole_batch_is_stored_anyway():
    assert stages(y=halve(first), also=first) == []
    assert stages(y=halve(first - build.mean(first, (0, 2, 3)))) == []
