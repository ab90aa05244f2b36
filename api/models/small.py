"""LeNet (LeCun et al., 1998) and Krizhevsky's two nets for CIFAR-10, as Caffe's examples size them."""

from demitasse.caffe.net_spec import Top
from demitasse.models.builder import XAVIER, Builder, Model, gaussian


def _lenet(net: Builder, x: Top) -> Top:
    for stage, width in enumerate((20, 50), 1):
        x = net.pool(f"pool{stage}", net.conv(f"conv{stage}", x, width, 5, XAVIER, pad=0), kernel=2)
    x = net.relu("relu1", net.dense("ip1", x, 500, XAVIER))
    return net.dense("ip2", x, net.classes, XAVIER)


def _cifar_features(net: Builder, x: Top, normalized: bool) -> Top:
    x = net.conv("conv1", x, 32, 5, gaussian(1e-4))  # small, because pixels are not scaled down from 255
    x = net.relu("relu1", net.pool("pool1", x))
    for stage, width in (2, 32), (3, 64):
        if normalized:
            x = net.lrn(f"norm{stage - 1}", x, 3, 5e-5, "WITHIN_CHANNEL")
        x = net.relu(f"relu{stage}", net.conv(f"conv{stage}", x, width, 5, gaussian(0.01)))
        x = net.pool(f"pool{stage}", x, "AVE")
    return x


def _cifar10_quick(net: Builder, x: Top) -> Top:
    x = net.dense("ip1", _cifar_features(net, x, normalized=False), 64, gaussian(0.1))
    return net.dense("ip2", x, net.classes, gaussian(0.1))


def _cifar10_full(net: Builder, x: Top) -> Top:
    return net.dense("ip1", _cifar_features(net, x, normalized=True), net.classes, gaussian(0.01), decay=250)


lenet = Model("LeNet", (1, 28, 28), 10, _lenet)
cifar10_quick = Model("CIFAR10_quick", (3, 32, 32), 10, _cifar10_quick)
cifar10_full = Model("CIFAR10_full", (3, 32, 32), 10, _cifar10_full)
