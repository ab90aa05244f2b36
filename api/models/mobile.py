"""MobileNet v1 (Howard et al., 2017) and v2 (Sandler et al., 2018), laid out to fit Shicai Yang's Caffe weights."""

from functools import partial

from demitasse.caffe.net_spec import Top
from demitasse.models.builder import MSRA, Builder, Model, gaussian

# Runs of blocks with one width. The first block of a run has the stride.
_V1_RUNS = [
    (64, 1, "2_1"),
    (128, 2, "2_2 3_1"),
    (256, 2, "3_2 4_1"),
    (512, 2, "4_2 5_1 5_2 5_3 5_4 5_5"),
    (1024, 2, "5_6 6"),
]
# Those weights shrink at 96 channels, where the paper does at 64, and use ReLU for ReLU6.
_V2_RUNS = [
    (16, 1, "2_1"),
    (24, 2, "2_2 3_1"),
    (32, 2, "3_2 4_1 4_2"),
    (64, 1, "4_3 4_4 4_5 4_6"),
    (96, 2, "4_7 5_1 5_2"),
    (160, 2, "5_3 6_1 6_2"),
    (320, 1, "6_3"),
]


def _conv(
    net: Builder, name: str, x: Top, width: int, kernel: int, *, in_place: bool, relu: bool = True, **window: int
) -> Top:
    x = net.conv(f"conv{name}", x, width, kernel, MSRA, None, **window)
    x = net.normalize(f"conv{name}/bn", f"conv{name}/scale", x, in_place)
    return net.relu(f"relu{name}", x) if relu else x


def _head(net: Builder, x: Top) -> Top:
    return net.conv("fc7", net.average("pool6", x), net.classes, 1, gaussian(0.01))


def _v1(net: Builder, x: Top) -> Top:
    conv, channels = partial(_conv, net, in_place=True), 32
    x = conv("1", x, channels, 3, stride=2)
    for width, stride, names in _V1_RUNS:
        for index, name in enumerate(names.split()):
            x = conv(f"{name}/dw", x, channels, 3, group=channels, stride=1 if index else stride)
            x, channels = conv(f"{name}/sep", x, width, 1), width
    return _head(net, x)


def _v2(net: Builder, x: Top) -> Top:
    conv, channels, expansion = partial(_conv, net, in_place=False), 32, 1
    x = conv("1", x, channels, 3, stride=2)
    for width, stride, names in _V2_RUNS:
        for index, name in enumerate(names.split()):
            wide = channels * expansion
            y = conv(f"{name}/expand", x, wide, 1)
            y = conv(f"{name}/dwise", y, wide, 3, group=wide, stride=1 if index else stride)
            y = conv(f"{name}/linear", y, width, 1, relu=False)
            x = net.add(f"block_{name}", "Eltwise", x, y) if index else y
            channels, expansion = width, 6
    return _head(net, conv("6_4", x, 1280, 1))


mobilenet_v1 = Model("MobileNet-v1", (3, 224, 224), 1000, _v1)
mobilenet_v2 = Model("MobileNet-v2", (3, 224, 224), 1000, _v2)
