import numpy as np
import pytest

from demitasse import caffe
from demitasse.codegen.targets import TARGETS
from demitasse.compiler.passes.correlations import pair_sums
from demitasse.ir import build, tuned
from helpers import assert_close, assert_leaves_alone, given, graph, inputs, layer, normal, write

g, x = given("g", 2, 3, 4, 5), given("x", 2, 3, 4, 5)


def total(value):
    return build.reduce("sum", value, (0, 2, 3))


def paired(before):
    return pair_sums(before, TARGETS["x86-64"], threads=2, force=True)


@pytest.mark.parametrize("other", [g, x])
def test_two_sums_share_a_pass(other):
    after = paired(graph(products=total(other * g), plain=total(g)))
    assert [value.inputs for value in after if isinstance(value.op, tuned.Correlation)] == [(g, other)]


def test_a_sum_that_needs_the_other_stays_apart():
    plain = total(g)
    assert_leaves_alone(paired, graph(plain=plain, products=total(g * (x - plain))))


def test_statistics_survive_a_large_mean_and_an_odd_first_image(folder):
    data = normal(32, 19, 9, 10) + 1000
    data[0] += 50
    net = caffe.Net(write("net.prototxt", inputs(x=data.shape) + layer("BatchNorm")), caffe.TRAIN)
    centred = data - data.mean((0, 2, 3), np.float64, keepdims=True)
    assert_close(net.forward(x=data)["y"], centred / np.sqrt(centred.var((0, 2, 3), keepdims=True) + 1e-5))
