"""What the models share: their few kinds of layer, and the two ends that make a deploy or a training net."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from demitasse.caffe.net_spec import NetSpec, Top, layers
from demitasse.protos.schema import Message
from demitasse.support.errors import Error, listed
from demitasse.support.files import StrPath

type Filler = dict[str, Any]

XAVIER: Filler = {"type": "xavier"}
MSRA: Filler = {"type": "msra"}


def gaussian(std: float) -> Filler:
    return {"type": "gaussian", "std": std}


def _learned(filler: Filler, bias: float | None, decay: float = 1) -> dict[str, Any]:
    weights = {"lr_mult": 1, "decay_mult": decay}
    if bias is None:
        return {"weight_filler": filler, "bias_term": False, "param": [weights]}
    biases = {"lr_mult": 2, "decay_mult": 0}
    return {"weight_filler": filler, "bias_filler": {"value": bias}, "param": [weights, biases]}


class Builder:
    """Each method adds a named layer and returns its top. `bias` is a bias's first value, or None for no bias."""

    def __init__(self, classes: int, label: Top | None, spec: NetSpec) -> None:
        self.classes, self.label, self._spec = classes, label, spec

    def add(self, name: str, kind: str, *bottoms: Top, **settings: Any) -> Top:
        top: Top = getattr(layers, kind)(*bottoms, **settings)
        self._spec[name] = top
        return top

    def conv(
        self, name: str, x: Top, outputs: int, kernel: int, filler: Filler, bias: float | None = 0, **window: int
    ) -> Top:
        """Padded to keep the size, unless `pad` says otherwise."""
        window = {"num_output": outputs, "kernel_size": kernel, "pad": kernel // 2} | window
        return self.add(name, "Convolution", x, **window, **_learned(filler, bias))

    def dense(self, name: str, x: Top, outputs: int, filler: Filler, bias: float = 0, decay: float = 1) -> Top:
        return self.add(name, "InnerProduct", x, num_output=outputs, **_learned(filler, bias, decay))

    def pool(
        self, name: str, x: Top, method: str = "MAX", kernel: int = 3, stride: int = 2, pad: int = 0, **more: str
    ) -> Top:
        return self.add(name, "Pooling", x, pool=method, kernel_size=kernel, stride=stride, pad=pad, **more)

    def average(self, name: str, x: Top) -> Top:
        return self.add(name, "Pooling", x, pool="AVE", global_pooling=True)

    def relu(self, name: str, x: Top) -> Top:
        return self.add(name, "ReLU", x, in_place=True)

    def dropout(self, name: str, x: Top, ratio: float = 0.5) -> Top:
        return self.add(name, "Dropout", x, dropout_ratio=ratio, in_place=True)

    def lrn(self, name: str, x: Top, size: int = 5, alpha: float = 1e-4, region: str = "ACROSS_CHANNELS") -> Top:
        return self.add(name, "LRN", x, local_size=size, alpha=alpha, beta=0.75, norm_region=region)

    def normalize(self, name: str, scale_name: str, x: Top, in_place: bool = True) -> Top:
        x = self.add(name, "BatchNorm", x, in_place=in_place)
        return self.add(scale_name, "Scale", x, bias_term=True, param=[{"decay_mult": 0}] * 2, in_place=True)

    def loss(self, name: str, scores: Top, weight: float = 1) -> None:
        assert self.label is not None
        self.add(name, "SoftmaxWithLoss", scores, self.label, loss_weight=weight)


@dataclass(frozen=True)
class Model:
    """An architecture. Calling it gives a NetParameter, and `str` of that is the prototxt."""

    name: str
    image: tuple[int, int, int]  # channels, height, width
    classes: int
    body: Callable[[Builder, Top], Top]  # from images to scores
    softmax: bool = True  # whether the deploy net ends in "prob"

    def __call__(
        self, batch: int = 1, classes: int | None = None, *, train: bool = False, data: Iterable[Message] = ()
    ) -> Message:
        """The deploy net, from "data" to "prob"; or to `train`, from "data" and "label" to "loss" and "accuracy".

        data: layers that make "data" and "label", in place of an Input layer of `batch` items. They imply `train`.
        """
        sources, classes = list(data), self.classes if classes is None else classes
        if min(batch, classes) < 1:
            raise Error(f"{self.name}: batch ({batch}) and classes ({classes}) must be at least 1")
        if sources and not {"data", "label"} <= set(tops := [top for layer in sources for top in layer.top]):
            raise Error(f'{self.name}: the data layers must make "data" and "label", but they make {listed(tops)}')
        spec, label, shapes = NetSpec(), None, [{"dim": [batch, *self.image]}, {"dim": [batch]}]
        if train or sources:
            spec.data, spec.label = _, label = layers.Input(shape=shapes, ntop=2)
        else:
            spec.data = layers.Input(shape=shapes[0])
        builder = Builder(classes, label, spec)
        scores = self.body(builder, spec.data)
        if label is not None:
            builder.loss("loss", scores)
            builder.add("accuracy", "Accuracy", scores, label, include={"phase": "TEST"})
        elif self.softmax:
            builder.add("prob", "Softmax", scores)
        net = spec.to_proto()
        return type(net)(name=self.name, layer=[*(sources or net.layer[:1]), *net.layer[1:]])


def database(source: StrPath, batch: int, phase: str, backend: str = "lmdb", **transform: Any) -> Message:
    """A Data layer for a model's `data`, in phase "train" or "test". `transform` is its transform_param."""
    return _data_layer("Data", source, batch, phase, transform, backend=backend.upper())


def windows(source: StrPath, batch: int, phase: str, context: int = 16, **transform: Any) -> Message:
    """A WindowData layer as R-CNN has it: a quarter of each batch overlaps an object by half or more."""
    # Caffe reads this layer's scale from its own settings, not from transform_param.
    scale = {"scale": transform["scale"]} if "scale" in transform else {}
    shares = {"fg_threshold": 0.5, "bg_threshold": 0.5, "fg_fraction": 0.25}
    return _data_layer("WindowData", source, batch, phase, transform, context_pad=context, **shares, **scale)


def _data_layer(kind: str, source: StrPath, batch: int, phase: str, transform: dict[str, Any], **more: Any) -> Message:
    spec = NetSpec()
    spec.data, spec.label = getattr(layers, kind)(
        source=os.fspath(source),
        batch_size=batch,
        include={"phase": phase.upper()},
        transform_param=transform,
        ntop=2,
        **more,
    )
    return spec.to_proto().layer[0]
