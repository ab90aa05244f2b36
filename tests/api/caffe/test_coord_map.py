import numpy as np
import pytest

from demitasse import caffe
from demitasse.caffe import coord_map
from demitasse.caffe import layers as L
from helpers import assert_close, refused, write


def upsampled(stride=4, **window):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 24, 24]})
    n.conv = L.Convolution(n.data, num_output=1, stride=2, **window)
    n.pool = L.Pooling(L.ReLU(n.conv, in_place=True), pool=caffe.params.Pooling.AVE, kernel_size=2, stride=2)
    n.up = L.Deconvolution(n.pool, convolution_param={"num_output": 1, "kernel_size": 9, "stride": stride})
    return n


@pytest.mark.parametrize("window", [{"kernel_size": 3, "pad": 6}, {"kernel_h": 3, "kernel_w": 7, "pad": 8}])
def test_a_cropped_top_lies_over_the_input(folder, window):
    n = upsampled(**window)
    n.score = coord_map.crop(n.up, n.data)
    net = caffe.Net(write("net.prototxt", str(n.to_proto())), caffe.TEST)
    mean, tent = net.params["conv"][0].data, 1 - abs(np.arange(-4, 5)) / 4
    mean[...], net.params["up"][0].data[...] = 1 / mean.size, np.outer(tent, tent)
    ramp = np.add.outer(np.arange(24), 2 * np.arange(24))  # averaging and interpolating leave it as it is
    score = net.forward(data=ramp[None, None])["score"][0, 0]
    assert_close(score[8:16, 8:16], ramp[8:16, 8:16])


def test_maps_in_both_directions():
    n = upsampled(kernel_size=3, dilation=2, pad=1)
    assert coord_map.coord_map_from_to(n.conv, n.data) == (1, 2, 1)
    assert coord_map.coord_map_from_to(n.data, n.conv) == (1, 0.5, -0.5)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"kernel_size": 3, "stride": 2}, "differ in scale"),
        ({"kernel_size": 4, "pad": 6}, "must be whole"),
        ({"kernel_size": 11}, "not negative"),
    ],
)
def test_impossible_crops(settings, part):
    n = upsampled(**settings)
    with refused(part):
        coord_map.crop(n.up, n.data)


def test_unrelated_tops():
    x = L.Input()
    with refused("do not descend from one blob"):
        coord_map.crop(L.InnerProduct(x), x)
