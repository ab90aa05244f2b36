"""GoogLeNet (Szegedy et al., 2014)."""

from demitasse.caffe.net_spec import Top
from demitasse.models.builder import XAVIER, Builder, Model

# The widths of: 1x1; 3x3's reduction and 3x3; 5x5's reduction and 5x5; the projection after pooling.
_MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
_POOLS_AFTER = {"3b": "pool3/3x3_s2", "4e": "pool4/3x3_s2"}
_SIDE_LOSSES_AFTER = {"4a": "loss1", "4d": "loss2"}
_BIAS = 0.2


def _conv(net: Builder, scope: str, name: str, x: Top, width: int, kernel: int = 1) -> Top:
    return net.relu(f"{scope}/relu_{name}", net.conv(f"{scope}/{name}", x, width, kernel, XAVIER, _BIAS))


def _reduced(net: Builder, scope: str, x: Top, narrow: int, width: int, kernel: int) -> Top:
    name = f"{kernel}x{kernel}"
    return _conv(net, scope, name, _conv(net, scope, f"{name}_reduce", x, narrow), width, kernel)


def _module(net: Builder, scope: str, x: Top, widths: tuple[int, ...]) -> Top:
    ones, narrow_threes, threes, narrow_fives, fives, projected = widths
    branches = [
        _conv(net, scope, "1x1", x, ones),
        _reduced(net, scope, x, narrow_threes, threes, 3),
        _reduced(net, scope, x, narrow_fives, fives, 5),
        _conv(net, scope, "pool_proj", net.pool(f"{scope}/pool", x, stride=1, pad=1), projected),
    ]
    return net.add(f"{scope}/output", "Concat", *branches)


def _side_loss(net: Builder, scope: str, x: Top) -> None:
    x = _conv(net, scope, "conv", net.pool(f"{scope}/ave_pool", x, "AVE", 5, 3), 128)
    x = net.relu(f"{scope}/relu_fc", net.dense(f"{scope}/fc", x, 1024, XAVIER, _BIAS))
    x = net.dropout(f"{scope}/drop_fc", x, 0.7)
    net.loss(f"{scope}/loss", net.dense(f"{scope}/classifier", x, net.classes, XAVIER), 0.3)


def _googlenet(net: Builder, x: Top) -> Top:
    x = net.relu("conv1/relu_7x7", net.conv("conv1/7x7_s2", x, 64, 7, XAVIER, _BIAS, stride=2))
    x = net.lrn("pool1/norm1", net.pool("pool1/3x3_s2", x))
    x = net.pool("pool2/3x3_s2", net.lrn("conv2/norm2", _reduced(net, "conv2", x, 64, 192, 3)))
    for name, widths in _MODULES.items():
        x = _module(net, f"inception_{name}", x, widths)
        if name in _SIDE_LOSSES_AFTER and net.label is not None:
            _side_loss(net, _SIDE_LOSSES_AFTER[name], x)
        if name in _POOLS_AFTER:
            x = net.pool(_POOLS_AFTER[name], x)
    x = net.dropout("pool5/drop_7x7_s1", net.average("pool5/7x7_s1", x), 0.4)
    return net.dense("loss3/classifier", x, net.classes, XAVIER)


googlenet = Model("GoogLeNet", (3, 224, 224), 1000, _googlenet)
