"""Plain chains of layers.

AlexNet (Krizhevsky et al., 2012), CaffeNet, R-CNN (Girshick et al., 2014) and VGG-16 (Simonyan and Zisserman, 2014).
"""

from functools import partial

from demitasse.caffe.net_spec import Top
from demitasse.models.builder import MSRA, Builder, Model, gaussian


def _hidden(net: Builder, x: Top, bias: float) -> Top:
    for stage in 6, 7:
        x = net.relu(f"relu{stage}", net.dense(f"fc{stage}", x, 4096, gaussian(0.005), bias))
        x = net.dropout(f"drop{stage}", x)
    return x


def _alexnet_features(net: Builder, x: Top, pool_first: bool, bias: float) -> Top:
    def conv(stage: int, x: Top, width: int, kernel: int, bias: float, **window: int) -> Top:
        return net.relu(f"relu{stage}", net.conv(f"conv{stage}", x, width, kernel, gaussian(0.01), bias, **window))

    def shrink(stage: int, x: Top) -> Top:
        pool, norm = f"pool{stage}", f"norm{stage}"
        return net.lrn(norm, net.pool(pool, x)) if pool_first else net.pool(pool, net.lrn(norm, x))

    x = shrink(1, conv(1, x, 96, 11, 0, stride=4, pad=0))
    x = shrink(2, conv(2, x, 256, 5, bias, group=2))
    x = conv(3, x, 384, 3, 0)
    x = conv(4, x, 384, 3, bias, group=2)
    x = conv(5, x, 256, 3, bias, group=2)
    return _hidden(net, net.pool("pool5", x), bias)


def _alexnet(net: Builder, x: Top, pool_first: bool, bias: float) -> Top:
    return net.dense("fc8", _alexnet_features(net, x, pool_first, bias), net.classes, gaussian(0.01))


def _rcnn(net: Builder, x: Top) -> Top:
    # The published last layer holds an SVM for each class. They replaced the one that the net was fine-tuned with,
    # which has a class for the background.
    name, outputs = ("fc-rcnn", net.classes) if net.label is None else ("fc8_windows", net.classes + 1)
    return net.dense(name, _alexnet_features(net, x, pool_first=True, bias=1), outputs, gaussian(0.01))


def _vgg16(net: Builder, x: Top) -> Top:
    for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for step in range(1, depth + 1):
            x = net.relu(f"relu{stage}_{step}", net.conv(f"conv{stage}_{step}", x, width, 3, MSRA))
        x = net.pool(f"pool{stage}", x, kernel=2)
    return net.dense("fc8", _hidden(net, x, 0.1), net.classes, gaussian(0.01))


alexnet = Model("AlexNet", (3, 227, 227), 1000, partial(_alexnet, pool_first=False, bias=0.1))
caffenet = Model("CaffeNet", (3, 227, 227), 1000, partial(_alexnet, pool_first=True, bias=1))
rcnn = Model("R-CNN", (3, 227, 227), 200, _rcnn, softmax=False)
vgg16 = Model("VGG-16", (3, 224, 224), 1000, _vgg16)
