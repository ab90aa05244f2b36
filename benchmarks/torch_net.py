"""The nets of demitasse.models in PyTorch, with the same weights, as a peer to time."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from demitasse import caffe
from demitasse.protos.schema import Message, enum_name


def _module(layer: Message, x: torch.Size) -> Callable[..., torch.Tensor]:
    match layer.type:
        case "Convolution":
            p = layer.convolution_param
            window = p.kernel_size[0], (p.stride or [1])[0], (p.pad or [0])[0]
            return nn.Conv2d(x[1], p.num_output, *window, groups=p.group, bias=p.bias_term)
        case "InnerProduct":
            return nn.Sequential(nn.Flatten(), nn.Linear(x[1:].numel(), layer.inner_product_param.num_output))
        case "Pooling":
            p = layer.pooling_param
            kind = nn.MaxPool2d if enum_name(p, "pool") == "MAX" else nn.AvgPool2d
            return nn.AdaptiveAvgPool2d(1) if p.global_pooling else kind(p.kernel_size, p.stride, p.pad, ceil_mode=True)
        case "LRN" if enum_name(p := layer.lrn_param, "norm_region") == "ACROSS_CHANNELS":
            return nn.LocalResponseNorm(p.local_size, p.alpha, p.beta, p.k)
        case "BatchNorm":
            return nn.BatchNorm2d(x[1])
        case "Dropout":
            return nn.Dropout(layer.dropout_param.dropout_ratio)
        case "ReLU":
            return nn.ReLU(inplace=True)
        case "Softmax":
            return nn.Softmax(1)
        case "Eltwise":
            return torch.add
        case "Concat":
            return lambda *parts: torch.cat(parts, 1)
        case "SoftmaxWithLoss":
            return lambda scores, labels: nn.functional.cross_entropy(scores.flatten(1), labels)
    raise SystemExit(f"{layer.name}: there is no PyTorch form of this {layer.type} layer")


class TorchNet(nn.Module):
    """It returns the last layer's top. For inference, BatchNorm is folded into the convolution before it."""

    def __init__(self, definition: Message, net: caffe.Net, training: bool) -> None:
        super().__init__()
        self.inputs, self.steps, self.held = net.inputs, [], nn.ModuleList()
        layers = [layer for layer in definition.layer if layer.type not in ("Input", "Accuracy")]
        for layer in layers:
            blobs = [torch.tensor(blob.data) for blob in net.params.get(layer.name, [])]
            if layer.type == "Scale":  # the gain and shift of the BatchNorm before it
                (norm, bottoms, _), step = self.steps.pop(), None
                norm.weight.data, norm.bias.data = blobs
                if not training:
                    conv, bottoms, _ = self.steps.pop()
                    step = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
                self.steps.append((step or norm, bottoms, layer.top[0]))
                continue
            step = _module(layer, torch.Size(net.blobs[layer.bottom[0]].shape))
            if layer.type == "BatchNorm":
                step.running_mean, step.running_var = (blob / blobs[2].clamp(min=1) for blob in blobs[:2])
            elif blobs:
                for parameter, blob in zip(step.parameters(), blobs, strict=True):
                    parameter.data = blob
            self.steps.append((step, list(layer.bottom), layer.top[0]))
        self.held.extend(step for step, _, _ in self.steps if isinstance(step, nn.Module))
        self.train(training)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        blobs = dict(zip(self.inputs, inputs, strict=True))
        for step, bottoms, top in self.steps:
            blobs[top] = step(*(blobs[name] for name in bottoms))
        return blobs[top]


def training_step(net: TorchNet, settings: Message, *inputs: torch.Tensor) -> Callable[[], float]:
    optimizer = torch.optim.SGD(
        net.parameters(), settings.base_lr, settings.momentum, weight_decay=settings.weight_decay
    )
    forward = partial(net, *inputs)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
