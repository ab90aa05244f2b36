"""The weights of PyTorch's ResNets, as timm and Transformers name them, in Caffe's terms."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from demitasse.protos.schema import Message
from demitasse.runtime.native import Array

# ImageNet's statistics, in RGB order and for pixels up to 1, which all of these nets were trained with.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
# A Caffe data layer has one scale for all channels, so the first filters take the rest of the deviation.
BGR_MEAN, SCALE = (255 * _MEAN[::-1]).round(4).tolist(), 1 / 64

_STAGES, _MOST_BLOCKS, _MOST_STEPS = 4, 36, 3


def _timm_units() -> Iterator[tuple[str, str]]:
    yield "conv1", "bn1"
    for stage, index in product(range(_STAGES), range(_MOST_BLOCKS)):
        block = f"layer{stage + 1}.{index}"
        yield f"{block}.downsample.0", f"{block}.downsample.1"
        yield from ((f"{block}.conv{step + 1}", f"{block}.bn{step + 1}") for step in range(_MOST_STEPS))


def _transformers_units() -> Iterator[tuple[str, str]]:
    parts = ["shortcut", *(f"layer.{step}" for step in range(_MOST_STEPS))]
    places = product(range(_STAGES), range(_MOST_BLOCKS), parts)
    for unit in ("embedder.embedder", *("encoder.stages.{}.layers.{}.{}".format(*place) for place in places)):
        yield f"resnet.{unit}.convolution", f"resnet.{unit}.normalization"


def caffe_layers(net: Message, tensors: Mapping[str, Array]) -> list[tuple[Message, Sequence[Array]]]:
    """Each of the net's layers that has blobs, with them. The net then takes `(BGR bytes - BGR_MEAN) * SCALE`."""
    units, scores = (_timm_units(), "fc") if "fc.weight" in tensors else (_transformers_units(), "classifier.1")
    blobs: list[list[Array]] = []
    for convolution, norm in units:  # every name that there could be, in the order of the builder's layers
        if f"{convolution}.weight" in tensors:
            blobs.append([tensors[f"{convolution}.weight"]])
            blobs.append([tensors[f"{norm}.running_mean"], tensors[f"{norm}.running_var"], np.ones(1, np.float32)])
            blobs.append([tensors[f"{norm}.weight"], tensors[f"{norm}.bias"]])
    blobs.append([tensors[f"{scores}.weight"], tensors[f"{scores}.bias"]])
    blobs[0] = [(blobs[0][0] / (255 * SCALE * _DEVIATION[:, None, None]))[:, ::-1].astype(np.float32)]
    layers = [layer for layer in net.layer if layer.type in ("Convolution", "BatchNorm", "Scale", "InnerProduct")]
    return list(zip(layers, blobs, strict=True))
