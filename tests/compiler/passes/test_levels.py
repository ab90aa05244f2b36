import numpy as np
import pytest

from demitasse.compiler.passes.levels import level_channels
from demitasse.compiler.passes.zeros import has_many_zeros
from demitasse.ir import build, ops
from demitasse.ir.evaluate import evaluate
from helpers import assert_leaves_alone, assert_same_values, given, graph, parameter, random_sources, windows

x = given("x", 2, 24, 5, 5)
ACTIVATIONS = {
    "none": lambda y: y,
    "relu": lambda y: build.maximum(y, 0),
    "capped": lambda y: build.minimum(build.maximum(y, 0), 0.5),
}


def depthwise(data, source=parameter):
    return ops.Conv(windows(3, 1, 1, 1), 24)(data, source("w", 24, 1, 3, 3)) + parameter("b", 1, 24, 1, 1)


def pointwise(data, groups=1, padding=0):
    filters = parameter("v", 6, 24 // groups, 1, 1)
    return ops.Conv(windows(1, 1, padding, padding), groups)(data, filters) + parameter("c", 1, 6, 1, 1)


def multiplied(of):
    return [value for value in of if isinstance(value.op, ops.Conv)][-1].inputs[0]


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_blank_input_gives_zeros_to_skip_and_the_same_result(name, groups):
    before = graph(y=pointwise(ACTIVATIONS[name](depthwise(build.maximum(x, 0))), groups))
    after = level_channels(before)
    assert_same_values(before, after)
    sources = random_sources(before)
    sources |= {"x": -abs(sources["x"]), "w": abs(sources["w"])}
    assert evaluate(graph(y=multiplied(before)), sources)["y"].any()
    assert not evaluate(graph(y=multiplied(after)), sources)["y"].any()


def test_a_falling_filter_keeps_the_zeros_that_it_had():
    before = graph(y=pointwise(build.maximum(depthwise(build.maximum(x, 0)), 0)))
    sources = random_sources(before)
    sources["w"] = -abs(sources["w"])
    levelled = multiplied(level_channels(before))
    assert has_many_zeros(levelled)
    assert np.array_equal(*(evaluate(graph(y=each), sources)["y"] for each in (multiplied(before), levelled)))


def test_other_layers_are_left_alone():
    rectified = build.maximum(x, 0)
    shared = build.maximum(depthwise(rectified), 0)
    assert_leaves_alone(level_channels, graph(y=pointwise(shared), z=shared))
    assert_leaves_alone(level_channels, graph(y=pointwise(shared, padding=1)))
    assert_leaves_alone(level_channels, graph(y=pointwise(depthwise(x))))
    assert_leaves_alone(level_channels, graph(y=pointwise(depthwise(rectified, given))))
