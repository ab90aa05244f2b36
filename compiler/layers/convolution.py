"""Convolution of any rank, its transpose, and the patches it is made of."""

from collections.abc import Callable
from dataclasses import replace

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import SOME, layer_type
from demitasse.ir import ops
from demitasse.ir.build import aligned, reshape, transpose, unfold
from demitasse.ir.ops import Window
from demitasse.ir.value import Value
from demitasse.protos.schema import Message
from demitasse.support.errors import Error
from demitasse.support.sizes import product


def per_axis(p: Message, name: str, rank: int, default: int | None, least: int) -> list[int]:
    """A setting given once, once per spatial axis, or as `_h` and `_w`."""
    given = getattr(p, name)
    values = [given] * p.HasField(name) if isinstance(given, int) else list(given)
    sides = [side for side in (name.removesuffix("_size") + end for end in ("_h", "_w")) if hasattr(p, side)]
    if any(map(p.HasField, sides)):
        if values:
            raise Error(f"give either {name} or {' and '.join(sides)}, not both")
        if rank != 2:
            raise Error(f"{' and '.join(sides)} need 2 spatial axes, not {rank}")
        values = [getattr(p, side) for side in sides]
    if not values and default is None:
        raise Error(f"{name} is missing")
    if len(values) not in (0, 1, rank):
        raise Error(f"{name} is given {len(values)} times for {rank} spatial axes; give it once, or once for each")
    if min(values, default=least) < least:
        raise Error(f"{name} is {min(values)} but must be at least {least} on every axis")
    return ((values or [default or 0]) * rank)[:rank]


def _windows(p: Message, rank: int) -> tuple[Window, ...]:
    settings = (("kernel_size", None, 1), ("stride", 1, 1), ("pad", 0, 0), ("dilation", 1, 1))
    columns = (per_axis(p, name, rank, default, least) for name, default, least in settings)
    return tuple(Window(size, stride, pad, pad, dilation) for size, stride, pad, dilation in zip(*columns, strict=True))


def _fitted(layer: Layer, x: Value, windows: tuple[Window, ...]) -> tuple[Window, ...]:
    fitted = []
    for window, extent in zip(windows, x.shape[2:], strict=True):
        short = window.span - (extent + 2 * window.before)
        if isinstance(short, int) and 0 < short < window.stride:  # Caffe's division rounds towards zero
            window = replace(window, after=window.after + short)
        padded = extent + window.before + window.after
        layer.require(padded, ">=", window.span, "its kernel spans {1} but the padded input only {0}")
        fitted.append(window)
    return tuple(fitted)


def _on_images(layer: Layer, x: Value, function: Callable[[Value], Value]) -> Value:
    """Apply a function of (N, C, *extents), taking every axis before the channel axis as the batch."""
    axis = layer.axis(layer.proto.convolution_param.axis, x)
    y = function(reshape(x, (product(x.shape[:axis]), layer.fixed(x.shape[axis], "channels"), *x.shape[axis + 1 :])))
    return reshape(y, (*x.shape[:axis], *y.shape[1:]))


def _filtered(layer: Layer, bottoms: tuple[Value, ...], transposed: bool, depthwise: bool = False) -> list[Value]:
    p = layer.proto.convolution_param
    layer.require(len(layer.proto.top), "==", len(bottoms), "it has {0} tops for {1} bottoms")
    shape = bottoms[0].shape
    axis = layer.axis(p.axis, bottoms[0])
    windows = _windows(p, len(shape) - axis - 1)
    channels = layer.fixed(shape[axis], "channels")
    outputs = channels if depthwise and not p.num_output else layer.positive(p, "num_output")
    groups = channels if depthwise else layer.positive(p, "group")
    layer.require(channels, ">=", 1, "its bottom has no channels")
    if channels % groups or outputs % groups:
        raise Error(f"group {groups} must divide both the {channels} channels and num_output {outputs}")
    leading = (channels, outputs // groups) if transposed else (outputs, channels // groups)
    filters = layer.parameter((*leading, *(window.size for window in windows)), p.weight_filler)
    bias = layer.parameter((outputs,), p.bias_filler) if p.bias_term else None

    def convolve(x: Value) -> Value:
        if transposed:
            extents = tuple(
                w.stride * (n - 1) + w.span - 2 * w.before for w, n in zip(windows, x.shape[2:], strict=True)
            )
            for extent in extents:
                layer.require(extent, ">=", 1, "its padding leaves an output of size {0}")
            y = ops.Deconv(windows, groups, extents)(x, filters)
        else:
            y = ops.Conv(_fitted(layer, x, windows), groups)(x, filters)
        return y + aligned(bias, 1, y.rank) if bias else y

    return [_on_images(layer, layer.conform(x, shape, f"bottom {index}"), convolve) for index, x in enumerate(bottoms)]


@layer_type("Convolution", tops=SOME)
def convolution(layer: Layer, x: Value, *others: Value) -> list[Value]:
    return _filtered(layer, (x, *others), transposed=False)


@layer_type("DepthwiseConvolution", tops=SOME)
def depthwise_convolution(layer: Layer, x: Value, *others: Value) -> list[Value]:
    """A Convolution: it obeys `group`."""
    return convolution(layer, x, *others)


@layer_type("ConvolutionDepthwise", tops=SOME)
def convolution_depthwise(layer: Layer, x: Value, *others: Value) -> list[Value]:
    """A Convolution with one group for each channel, whatever `group` says."""
    return _filtered(layer, (x, *others), transposed=False, depthwise=True)


@layer_type("Deconvolution", tops=SOME)
def deconvolution(layer: Layer, x: Value, *others: Value) -> list[Value]:
    return _filtered(layer, (x, *others), transposed=True)


@layer_type("Im2col")
def im2col(layer: Layer, x: Value) -> Value:
    def columns(images: Value) -> Value:
        rank = images.rank
        patches = unfold(images, _fitted(layer, images, _windows(layer.proto.convolution_param, rank - 2)))
        by_tap = transpose(patches, (0, 1, *range(rank, patches.rank), *range(2, rank)))
        return reshape(by_tap, (images.shape[0], product(by_tap.shape[1:rank]), *patches.shape[2:rank]))

    return _on_images(layer, x, columns)
