"""Layers that only rearrange elements."""

from itertools import pairwise

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import SOME, layer_type
from demitasse.ir import build
from demitasse.ir.ops import replaced
from demitasse.ir.value import Value
from demitasse.protos.schema import Message
from demitasse.support.errors import Error
from demitasse.support.sizes import Size, hint, product


@layer_type("Silence", tops=range(1))
def silence(layer: Layer, x: Value, *others: Value) -> list[Value]:
    return []


@layer_type("Split", tops=SOME, shares_memory=True)
def split(layer: Layer, x: Value) -> list[Value]:
    return [x] * len(layer.proto.top)


def _axis_or_dim(layer: Layer, p: Message, old_field: str, x: Value) -> int:
    if p.HasField("axis") and p.HasField(old_field):
        raise Error(f"give either axis or {old_field}, not both")
    return layer.axis(getattr(p, old_field) if p.HasField(old_field) else p.axis, x)


@layer_type("Concat")
def concat(layer: Layer, first: Value, *others: Value) -> Value:
    axis = _axis_or_dim(layer, layer.proto.concat_param, "concat_dim", first)
    parts = [first]
    for index, x in enumerate(others, 1):
        layer.rank(x, first.rank)
        parts.append(layer.conform(x, replaced(first.shape, axis, x.shape[axis]), f"bottom {index}"))
    return build.concat(parts, axis)


@layer_type("Slice", tops=SOME)
def slices(layer: Layer, x: Value) -> list[Value]:
    p = layer.proto.slice_param
    axis, count = _axis_or_dim(layer, p, "slice_dim", x), len(layer.proto.top)
    size = x.shape[axis]
    if p.slice_point:
        layer.require(len(p.slice_point), "==", count - 1, f"it has {{0}} slice points but {count} tops need {{1}}")
        edges = [0, *p.slice_point, size]
        for start, end in pairwise(edges[:-1]):
            layer.require(end - 1, ">=", start, f"slice points must increase, but {end} follows {start}")
        layer.require(size, ">=", edges[-2], "slice point {1} is past the end of an axis of size {0}")
    else:
        edges = [index * (size // count) for index in range(count + 1)]
        layer.require(size, "==", edges[-1], f"an axis of size {{0}} does not divide evenly among {count} tops")
    return [build.narrow(x, axis, start, end - start) for start, end in pairwise(edges)]


@layer_type("Crop")
def crop(layer: Layer, x: Value, reference: Value) -> Value:
    p = layer.proto.crop_param
    layer.rank(reference, x.rank)
    axis = layer.axis(p.axis, x)
    count = x.rank - axis
    if len(p.offset) not in (0, 1, count):
        raise Error(f"it has {len(p.offset)} offsets for {count} cropped axes; give one, or one for each")
    offsets = (list(p.offset or [0]) * count)[:count]
    for size, offset, wanted in zip(x.shape[axis:], offsets, reference.shape[axis:], strict=True):
        layer.require(size, ">=", offset + wanted, f"from offset {offset} it reaches {{1}} on an axis of size {{0}}")
    return build.crop(x, [0] * axis + offsets, x.shape[:axis] + reference.shape[axis:])


@layer_type("Flatten", shares_memory=True)
def flatten(layer: Layer, x: Value) -> Value:
    p = layer.proto.flatten_param
    first, last = layer.axis(p.axis, x), layer.axis(p.end_axis, x)
    layer.require(last, ">=", first - 1, f"end_axis {last} comes before axis {first}")
    return build.reshape(x, (*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@layer_type("Reshape", shares_memory=True)
def reshape(layer: Layer, x: Value) -> Value:
    p = layer.proto.reshape_param
    start = p.axis if p.axis >= 0 else x.rank + p.axis + 1
    end = x.rank if p.num_axes == -1 else start + p.num_axes
    if not 0 <= start <= end <= x.rank:
        raise Error(f"axis {p.axis} and num_axes {p.num_axes} do not fit a blob with {x.rank} axes")
    dims = list(p.shape.dim)
    if dims.count(-1) > 1 or min(dims, default=0) < -1 or 0 in dims[x.rank - start :]:
        raise Error(f"shape {dims} may have one -1, no other negative size, and a 0 only for an axis of the bottom")
    shape: list[Size] = [*x.shape[:start], *(dim or x.shape[start + i] for i, dim in enumerate(dims)), *x.shape[end:]]
    if -1 in dims:
        known = product(size for size in shape if size != -1)
        layer.require(known, ">=", 1, "it cannot infer a size of an empty blob")
        if hint(x.count) % hint(known):
            raise Error(f"its {hint(x.count)} elements do not divide by the other sizes' product {hint(known)}")
        shape[shape.index(-1)] = x.count // known
    return layer.reshape(x, tuple(shape), "elements")


@layer_type("Permute")
def permute(layer: Layer, x: Value) -> Value:
    """Axes that `order` leaves out follow in their own order."""
    order = [layer.axis(axis, x) for axis in layer.proto.permute_param.order]
    if len(set(order)) != len(order):
        raise Error(f"order {order} names an axis twice")
    return build.transpose(x, order + [axis for axis in range(x.rank) if axis not in order])


@layer_type("ShuffleChannel")
def shuffle_channel(layer: Layer, x: Value) -> Value:
    groups = layer.positive(layer.proto.shuffle_channel_param, "group")
    channels = layer.fixed(x.shape[layer.axis(1, x)], "channels")
    if channels % groups:
        raise Error(f"group {groups} must divide the {channels} channels")
    grouped = build.reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:]))
    return build.reshape(build.move_axis(grouped, 1, 2), x.shape)


@layer_type("Tile")
def tile(layer: Layer, x: Value) -> Value:
    p = layer.proto.tile_param
    axis, tiles = layer.axis(p.axis, x), layer.positive(p, "tiles")
    single = build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    repeated = build.broadcast(single, replaced(single.shape, axis, tiles))
    return build.reshape(repeated, replaced(x.shape, axis, tiles * x.shape[axis]))
