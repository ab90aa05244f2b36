"""Layers that change the size of an image."""

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import build, ops
from demitasse.ir.build import as_matrix, reshape, transpose
from demitasse.ir.value import Value, as_value
from demitasse.protos.schema import Message
from demitasse.support.errors import Error
from demitasse.support.sizes import Shape, Size, maximum, product


def _stretched(x: Value, axis: int, size: Size) -> Value:
    """Linear interpolation that keeps the first and last elements in place."""
    last = x.shape[axis] - 1
    if size == x.shape[axis] or last == 0:
        return build.broadcast(x, ops.replaced(x.shape, axis, size))
    places = build.arange(size, axis, x.rank) * (as_value(last) / maximum(size - 1, 1))
    before = build.minimum(build.truncate(places), last)
    weight, look_up = places - before, ops.Gather(axis)
    return look_up(x, before) * (1 - weight) + look_up(x, build.minimum(before + 1, last)) * weight


def _interp_extents(layer: Layer, p: Message, extents: Shape) -> Shape:
    factors = p.HasField("zoom_factor") + p.HasField("shrink_factor")
    if factors != 1 and p.HasField("height") and p.HasField("width"):
        return layer.positive(p, "height"), layer.positive(p, "width")
    if not factors:
        raise Error("give height and width, zoom_factor, shrink_factor, or a second bottom of the wanted size")
    zoom, shrink = layer.positive(p, "zoom_factor"), layer.positive(p, "shrink_factor")
    return tuple((extent - 1) // shrink * zoom + 1 for extent in extents)


@layer_type("Interp")
def interp(layer: Layer, x: Value, like: Value | None = None) -> Value:
    """Bilinear, with the corners aligned. A second bottom gives its height and width."""
    p = layer.proto.interp_param
    for bottom in (x, like or x):
        layer.rank(bottom, 4)
    layer.require(0, ">=", max(p.pad_beg, p.pad_end), "pad_beg and pad_end can only crop, but one is {1}")
    extents = tuple(extent + p.pad_beg + p.pad_end for extent in x.shape[2:])
    for extent in extents:
        layer.require(extent, ">=", 1, "its pads leave an input of size {0}")
    height, width = like.shape[2:] if like else _interp_extents(layer, p, extents)
    x = build.crop(x, (0, 0, -p.pad_beg, -p.pad_beg), (*x.shape[:2], *extents))
    return _stretched(_stretched(x, 3, width), 2, height)


@layer_type("Upsample")
def upsample(layer: Layer, x: Value, mask: Value | None = None) -> Value:
    """With one bottom, YOLO's: it repeats each pixel. With two, SegNet's: it unpools by a Pooling's mask."""
    p = layer.proto.upsample_param
    layer.rank(x, 4)
    batch, channels, height, width = x.shape
    if p.HasField("scale_h") or p.HasField("scale_w"):
        down, across = layer.positive(p, "scale_h"), layer.positive(p, "scale_w")
    else:
        down = across = layer.positive(p, "scale") if p.HasField("scale") else 2 if mask else 1
    extents: Shape = (height * down - p.pad_out_h, width * across - p.pad_out_w)
    if p.HasField("upsample_h") or p.HasField("upsample_w"):
        extents = (layer.positive(p, "upsample_h"), layer.positive(p, "upsample_w"))
    if mask:
        places = build.checked_indices(layer.conform(mask, x.shape, "the mask"), product(extents))
        y = ops.Scatter(product(extents))(as_matrix(x, 2), as_matrix(places, 2))
    elif p.pad_out_h or p.pad_out_w or p.upsample_h:
        raise Error("upsample_h, upsample_w, pad_out_h and pad_out_w need a pooling mask as a second bottom")
    else:
        single = reshape(x, (batch, channels, height, 1, width, 1))
        y = build.broadcast(single, (batch, channels, height, down, width, across))
    return reshape(y, (batch, channels, *extents))


@layer_type("Reorg")
def reorg(layer: Layer, x: Value) -> Value:
    """In Darknet's order, which is not that of space-to-depth."""
    p = layer.proto.reorg_param
    layer.rank(x, 4)
    stride, (batch, _, height, width) = layer.positive(p, "stride"), x.shape
    channels = layer.fixed(x.shape[1], "channels")
    few, rest = divmod(channels, stride**2)
    if rest:
        raise Error(f"the square of stride {stride} must divide the {channels} channels")
    if p.reverse:
        y = transpose(reshape(x, (batch, stride, stride, few, height, width)), (0, 3, 4, 1, 5, 2))
        return reshape(y, (batch, few, height * stride, width * stride))
    for extent in (height, width):
        layer.require(extent, "==", extent // stride * stride, f"stride {stride} does not divide its size {{0}}")
    y = transpose(reshape(x, (batch, few, height, stride, width, stride)), (0, 3, 5, 1, 2, 4))
    return reshape(y, (batch, channels * stride**2, height // stride, width // stride))
