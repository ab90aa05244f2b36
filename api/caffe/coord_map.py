"""How positions in one top of a NetSpec correspond to those in another, as fully convolutional nets need to crop.

A map is (axis, scale, shift): position x goes to scale * x + shift, on the axes after `axis`; None fits any axis.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from demitasse.caffe.net_spec import Function, Top, layers
from demitasse.caffe.proto import caffe_pb2
from demitasse.caffe.refusals import BadCrop
from demitasse.protos.schema import Message
from demitasse.support.errors import Error

type Map = tuple[int | None, Any, Any]

PASS_THROUGH_LAYERS = [
    "AbsVal", "BNLL", "BatchNorm", "Bias", "Clip", "Dropout", "ELU", "Eltwise", "Exp", "LRN", "Log", "MVN", "PReLU",
    "Power", "ReLU", "Scale", "Sigmoid", "Split", "Swish", "TanH", "Threshold",
]  # fmt: skip
_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(Error):
    """The layer's positions do not follow from those of its bottom."""


class AxisMismatchException(Error):
    """Two maps start at different axes."""


def _per_axis(settings: Message, field: str, default: int) -> Any:
    stem = field.removesuffix("_size")
    if hasattr(settings, f"{stem}_h") and (settings.HasField(f"{stem}_h") or settings.HasField(f"{stem}_w")):
        return np.array([getattr(settings, f"{stem}_h"), getattr(settings, f"{stem}_w")])
    return np.array(getattr(settings, field, default) or default, ndmin=1)


def conv_params(fn: Function) -> tuple[int, Any, Any, Any]:
    """A sliding window's channel axis, stride, extent with dilation, and padding."""
    layer = fn.configure(caffe_pb2.LayerParameter())
    window = layer.pooling_param if fn.type_name == "Pooling" else layer.convolution_param
    if getattr(window, "global_pooling", False):
        raise UndefinedMapException("global pooling leaves no positions to map")
    extent = _per_axis(window, "dilation", 1) * (_per_axis(window, "kernel_size", 1) - 1) + 1
    return getattr(window, "axis", 1), _per_axis(window, "stride", 1), extent, _per_axis(window, "pad", 0)


def crop_params(fn: Function) -> tuple[int, Any]:
    """A Crop layer's first axis, and its offsets."""
    settings = fn.configure(caffe_pb2.LayerParameter()).crop_param
    return settings.axis, _per_axis(settings, "offset", 0)


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        first, offset = crop_params(fn)
        return first - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer has no map of positions")
    axis, stride, extent, pad = conv_params(fn)
    window_centre = (axis, stride, (extent - 1) / 2 - pad)
    return window_centre if fn.type_name == "Deconvolution" else inverse(window_centre)


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map` and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"one map starts after axis {base_map[0]} and the other after {next_map[0]}")
    _, scale, shift = base_map
    return next(iter(axes), None), scale * next_map[1], scale * next_map[2] + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(end: Top) -> Iterator[tuple[Top, Map]]:
    """Each top from which positions carry over to `end`, nearest first, with the map that carries them."""
    maps, waiting = {end: _IDENTITY}, deque([end])
    while waiting:
        top = waiting.popleft()
        yield top, maps[top]
        try:
            onward = compose(maps[top], coord_map(top.fn))
        except UndefinedMapException:
            continue
        for bottom in top.fn.inputs[: 1 if top.fn.type_name == "Crop" else None]:  # Crop's second gives only a size
            if bottom not in maps:
                maps[bottom] = onward
                waiting.append(bottom)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """From one top to another, by way of a top that both descend from."""
    to_source = dict(_ancestors(top_from))
    for top, to_target in _ancestors(top_to):
        if top in to_source:
            return compose(to_target, inverse(to_source[top]))
    raise Error("the two tops do not descend from one blob through layers that keep positions")


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that cuts out of `top_from` the part that lies over `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.array(shift, ndmin=1)
    whole = np.rint(offsets).astype(int)
    if not np.allclose(scale, 1):
        raise BadCrop(f"cannot crop: the two tops differ in scale by a factor of {scale}")
    if whole.min() < 0 or not np.allclose(offsets, whole):
        raise BadCrop(f"cannot crop at offset {offsets}: it must be whole and not negative; change the padding")
    return layers.Crop(top_from, top_to, crop_param={"axis": 2 if axis is None else axis + 1, "offset": whole.tolist()})
