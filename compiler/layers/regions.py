"""Pooling over regions of interest, which are rows of image number, left, top, right and bottom."""

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import build, ops
from demitasse.ir.build import arange, ceil, floor, maximum, reshape, rounded, transpose
from demitasse.ir.value import Value


def _columns(layer: Layer, x: Value, regions: Value) -> list[Value]:
    """Each shaped (regions, 1, 1, 1), to broadcast over the bins."""
    layer.rank(x, 4)
    rows = layer.reshape(regions, (regions.shape[layer.axis(0, regions)], 1, 1, 5), "values in the regions")
    image, *edges = (build.narrow(build.stop(rows), 3, column, 1) for column in range(5))
    return [build.checked_indices(image, x.shape[0]), *edges]


def _pooled(function: str, images: Value, image: Value, xs: tuple[Value, Value], ys: tuple[Value, Value]) -> Value:
    """(regions, C, *bins), from channels-last images and the edges of the bins."""
    bins = (*ys[0].shape[:2], xs[0].shape[2])
    boxes = build.concat([build.broadcast(edge, (*bins, 1)) for edge in (image, xs[0], ys[0], xs[1], ys[1])], 3)
    pooled = ops.BoxPool(function)(images, build.as_matrix(boxes, 3))
    return build.move_axis(reshape(pooled, (*bins, images.shape[3])), 3, 1)


@layer_type("ROIPooling")
def roi_pooling(layer: Layer, x: Value, regions: Value) -> Value:
    p = layer.proto.roi_pooling_param
    image, left, top, right, bottom = _columns(layer, x, regions)

    def edges(first: Value, last: Value, axis: int, count: int) -> tuple[Value, Value]:
        first, last = rounded(first * p.spatial_scale), rounded(last * p.spatial_scale)
        step, index = maximum(last - first + 1, 1) / count, arange(count, axis, 4)
        return floor(index * step) + first, ceil((index + 1) * step) + first

    xs, ys = edges(left, right, 2, layer.positive(p, "pooled_w")), edges(top, bottom, 1, layer.positive(p, "pooled_h"))
    layer.numbered(x.shape[2] * x.shape[3], "pixels in each channel")
    return _pooled("max", build.move_axis(x, 1, 3), image, xs, ys)


@layer_type("PSROIPooling")
def psroi_pooling(layer: Layer, x: Value, regions: Value) -> Value:
    p = layer.proto.psroi_pooling_param
    outputs, side = layer.positive(p, "output_dim"), layer.positive(p, "group_size")
    image, left, top, right, bottom = _columns(layer, x, regions)
    batch, channels, *extents = x.shape
    layer.require(channels, "==", outputs * side**2, "it has {0} channels where output_dim and group_size need {1}")

    def edges(first: Value, last: Value, axis: int) -> tuple[Value, Value]:
        start, end = rounded(first) * p.spatial_scale, (rounded(last) + 1) * p.spatial_scale
        step, index = maximum(end - start, 0.1) / side, arange(side, axis, 4)
        return floor(index * step + start), ceil((index + 1) * step + start)

    layer.numbered(batch * side**2, "bins in all its images")
    # Each bin has channels of its own, so it is given an image of its own.
    by_bin = transpose(reshape(x, (batch, outputs, side**2, *extents)), (0, 2, 3, 4, 1))
    image = image * side**2 + ops.Positions((1, side, side, 1))()
    images = reshape(by_bin, (batch * side**2, *extents, outputs))
    return _pooled("mean", images, image, edges(left, right, 2), edges(top, bottom, 1))
