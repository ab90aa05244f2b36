"""ResNets (He et al., 2015), as published for Caffe and as PyTorch's libraries vary them."""

from functools import partial
from string import ascii_lowercase

from demitasse.caffe.net_spec import Top
from demitasse.models.builder import MSRA, Builder, Model, gaussian

# Each convolution of a block: its kernel, and its width as a multiple of the stage's.
_Block = tuple[tuple[int, int], ...]
_BASIC: _Block = ((3, 1), (3, 1))
_BOTTLENECK: _Block = ((1, 1), (3, 1), (1, 4))


def _conv(net: Builder, name: str, x: Top, width: int, kernel: int, stride: int) -> Top:
    x = net.conv(f"res{name}", x, width, kernel, MSRA, None, stride=stride)
    return net.normalize(f"bn{name}", f"scale{name}", x)


def _block(net: Builder, name: str, x: Top, block: _Block, width: int, stride: int, project: bool, torch: bool) -> Top:
    strided = block.index((3, 1)) if torch else 0
    shortcut = _conv(net, f"{name}_branch1", x, width * block[-1][1], 1, stride) if project else x
    for step, (kernel, multiple) in enumerate(block):
        part = f"{name}_branch2{ascii_lowercase[step]}"
        x = _conv(net, part, x, width * multiple, kernel, stride if step == strided else 1)
        if step < len(block) - 1:
            x = net.relu(f"res{part}_relu", x)
    return net.relu(f"res{name}_relu", net.add(f"res{name}", "Eltwise", shortcut, x))


def _resnet(net: Builder, x: Top, depth: int, block: _Block, counts: tuple[int, ...], torch: bool) -> Top:
    # In the published weights only ResNet-50 has a first bias, and the deeper nets number their long stages.
    x = net.conv("conv1", x, 64, 7, MSRA, 0 if depth == 50 and not torch else None, stride=2)
    x = net.relu("conv1_relu", net.normalize("bn_conv1", "scale_conv1", x))
    x = net.pool("pool1", x, pad=1, round_mode="FLOOR") if torch else net.pool("pool1", x)
    for stage, count in enumerate(counts, 2):
        for index in range(count):
            suffix = f"b{index}" if index and depth > 50 and count > 3 else ascii_lowercase[index]
            stride = 2 if index == 0 and stage > 2 else 1
            project = index == 0 and not (torch and stage == 2 and block is _BASIC)
            x = _block(net, f"{stage}{suffix}", x, block, 16 << stage, stride, project, torch)
    return net.dense("fc1000", net.average("pool5", x), net.classes, gaussian(0.01))


def _model(depth: int, block: _Block, *counts: int, torch: bool = False) -> Model:
    body = partial(_resnet, depth=depth, block=block, counts=counts, torch=torch)
    return Model(f"ResNet-{depth}", (3, 224, 224), 1000, body)


resnet18 = _model(18, _BASIC, 2, 2, 2, 2)
resnet34 = _model(34, _BASIC, 3, 4, 6, 3)
resnet50 = _model(50, _BOTTLENECK, 3, 4, 6, 3)
resnet101 = _model(101, _BOTTLENECK, 3, 4, 23, 3)
resnet152 = _model(152, _BOTTLENECK, 3, 8, 36, 3)
torch_resnet18 = _model(18, _BASIC, 2, 2, 2, 2, torch=True)
torch_resnet50 = _model(50, _BOTTLENECK, 3, 4, 6, 3, torch=True)
