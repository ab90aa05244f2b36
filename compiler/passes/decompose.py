"""Composite operations in simpler ones. These definitions run wherever no tuned algorithm applies."""

from dataclasses import replace

from demitasse.ir import build, ops, tuned
from demitasse.ir.build import FLOAT_MAX, reduce, reshape
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.ops import Window
from demitasse.ir.value import Map, Scalar, Value, as_value
from demitasse.support.sizes import Size, ceil_div, product


def softmax(x: Value, axis: int) -> Value:
    powers = build.exp(x - reduce("max", x, (axis,)))
    return powers * (1 / reduce("sum", powers, (axis,)))


def power(x: Value, exponent: float) -> Value | None:
    """Small whole powers and quarters, which LRN uses, by products and square roots."""
    if exponent < 0:
        positive = power(x, -exponent)
        return positive and 1 / positive
    root = build.sqrt(x)
    fractions = {0.25: build.sqrt(root), 0.5: root, 0.75: root * build.sqrt(root)}
    return {**fractions, 1: x, 2: x * x, 3: x * x * x}.get(exponent)


def local_response(x: Value, op: ops.LRN, energy: Value) -> Value:
    """`energy` is the sum of squares over each element's neighbours."""
    base = energy * (op.alpha / op.size) + op.k
    divisor = power(base, op.beta)
    return x / divisor if divisor else x * base**-op.beta


def neighbour_sum(x: Value, size: int) -> Value:
    neighbours = build.unfold(build.move_axis(x, 1, x.rank - 1), [Window(size, 1, size // 2, size // 2)])
    return build.move_axis(reshape(reduce("sum", neighbours, (x.rank,)), neighbours.shape[:-1]), x.rank - 1, 1)


def window_counts(x: Value, windows: tuple[Window, ...]) -> Value:
    """What a mean divides by: a window's size, less whatever hangs over the end of the padding."""
    counts = as_value(1)
    for axis, window in enumerate(windows, 2):
        places, room = window.places(x.shape[axis]), x.shape[axis] + 2 * window.before
        if places == replace(window, after=window.before).places(x.shape[axis]):
            counts *= window.size
        else:
            counts *= build.minimum(-build.arange(places, axis, x.rank) * window.stride + room, window.size)
    return counts


def pool(x: Value, op: ops.Pool) -> Value:
    patches = build.unfold(x, op.windows, -FLOAT_MAX if op.function == "max" else 0)
    return reshape(reduce(op.function, patches, (4, 5)), patches.shape[:4])


def matmul(a: Value, b: Value) -> Value:
    terms = build.aligned(a, 0, 3) * build.aligned(b, 1, 3)
    return reshape(reduce("sum", terms, (1,)), (a.shape[0], b.shape[1]))


def conv(x: Value, filters: Value, op: ops.Conv) -> Value:
    patches, rank = build.unfold(x, op.windows), len(op.windows)
    outputs, channels, *taps = filters.shape
    patches = reshape(patches, (x.shape[0], op.groups, 1, channels, *patches.shape[2:]))
    grouped = reshape(filters, (1, op.groups, outputs // op.groups, channels, *(1,) * rank, *taps))
    sums = reduce("sum", patches * grouped, (3, *range(4 + rank, 4 + 2 * rank)))
    return reshape(sums, op.result(x.shape, filters.shape))


def filter_terms(x: Value, g: Value, op: ops.ConvFilters) -> tuple[Value, Value]:
    """The two factors of the filters' gradient: (groups, N, *places, outputs) and (groups, N, *places, *taps, C)."""
    patches = build.unfold(x, op.windows)
    grouped = (reshape(y, (y.shape[0], op.groups, y.shape[1] // op.groups, *y.shape[2:])) for y in (g, patches))
    first, second = (build.transpose(y, (1, 0, *range(3, y.rank), 2)) for y in grouped)
    return first, second


def conv_filters(x: Value, g: Value, op: ops.ConvFilters) -> Value:
    rank, shape = len(op.windows), op.result(x.shape, g.shape)
    if op.groups == x.shape[1] == g.shape[1]:  # depthwise
        patches = build.unfold(x, op.windows)
        terms = patches * build.aligned(g, 0, patches.rank)
        return reshape(reduce("sum", terms, (0, *range(2, 2 + rank))), shape)
    outputs, patches = filter_terms(x, g, op)
    depth = outputs.rank - 1
    terms = build.aligned(outputs, 0, patches.rank + 1) * reshape(
        patches, (*patches.shape[:depth], 1, *patches.shape[depth:])
    )
    sums = reshape(reduce("sum", terms, range(1, depth)), (shape[0], *shape[2:], shape[1]))
    return build.move_axis(sums, rank + 1, 1)


def _phase_taps(filters: Value, axis: int, window: Window) -> Value:
    """Filters with one spatial axis split into (taps, in reverse; phases of the stride)."""
    before, after = filters.shape[:axis], filters.shape[axis + 1 :]
    if window.stride > 1 and window.dilation > 1:
        spread = build.pad(reshape(filters, (*before, window.size, 1, *after)), axis + 1, 0, window.dilation - 1)
        filters = build.narrow(reshape(spread, (*before, window.size * window.dilation, *after)), axis, 0, window.span)
    taps = ceil_div(filters.shape[axis], window.stride)
    filters = build.pad(filters, axis, 0, taps * window.stride - filters.shape[axis])
    return build.narrow(reshape(filters, (*before, taps, window.stride, *after)), axis, taps - 1, taps, step=-1)


def deconv(x: Value, filters: Value, op: ops.Deconv) -> Value:
    """A convolution of stride 1 computes the phases of the stride as further channels, then interleaves them."""
    rank, groups = len(op.windows), op.groups
    if groups == x.shape[1] != 1 and filters.shape[1] == 1 and rank == 2 and any(w.stride > 1 for w in op.windows):
        return tuned.Spread(op.windows, "dot", op.extents)(x, tuned.Copy()(build.transpose(filters, (1, 2, 3, 0))))
    if any(w.stride > 1 for w in op.windows) and all(w.size == 1 and w.before == 0 for w in op.windows):
        # Only one phase has any taps.
        y = build.move_axis(deconv(x, filters, ops.Deconv((Window(1),) * rank, groups, x.shape[2:])), 1, rank + 1)
        for axis, (window, extent) in enumerate(zip(op.windows, op.extents, strict=True), 1):
            y = build.spread(y, axis, 0, window.stride, extent)
        return build.move_axis(y, rank + 1, 1)
    inputs, outputs = x.shape[1] // groups, filters.shape[1]
    filters = reshape(filters, (groups, inputs, *filters.shape[1:]))
    windows = []
    for index, (window, extent, wanted) in enumerate(zip(op.windows, x.shape[2:], op.extents, strict=True)):
        filters = _phase_taps(filters, 3 + 2 * index, window)
        taps = filters.shape[3 + 2 * index]
        assert isinstance(taps, int)
        phase = Window(taps, dilation=window.dilation if window.stride == 1 else 1)
        after = ceil_div(wanted + window.before, window.stride) - extent
        after = after if isinstance(after, int) else phase.span
        windows.append(replace(phase, before=phase.span - 1 - window.before // window.stride, after=after))
    strides = [window.stride for window in op.windows]
    filters = build.transpose(filters, (0, *range(4, filters.rank, 2), 2, 1, *range(3, filters.rank, 2)))
    filters = reshape(filters, (groups * product(strides) * outputs, inputs, *(window.size for window in windows)))
    phases = ops.Conv(tuple(windows), groups)(x, filters)
    if product(strides) != 1:
        places = phases.shape[2:]
        phases = reshape(phases, (x.shape[0], groups, *strides, outputs, *places))
        interleaved = [axis for index in range(rank) for axis in (3 + rank + index, 2 + index)]
        extents: list[Size] = [count * stride for count, stride in zip(places, strides, strict=True)]
        pixels = reshape(
            build.transpose(phases, (0, *interleaved, 1, 2 + rank)), (x.shape[0], *extents, groups * outputs)
        )
        phases = build.move_axis(pixels, rank + 1, 1)
    starts = (0, 0, *(window.before % window.stride for window in op.windows))
    return build.crop(phases, starts, (*phases.shape[:2], *op.extents))


def to_primitives(value: Value, rewriting: Rewriting) -> Value | None:
    """The composites that no template takes whole."""
    match value:
        case Value(ops.Softmax(axis), (x,)):
            return softmax(x, axis)
        case Value(ops.Deconv() as op, (x, filters)):
            return deconv(x, filters, op)
        case Value(ops.Pool("mean", windows), (x,)):
            return ops.Pool("sum", windows)(x) / window_counts(x, windows)
        case Value(Map("pow"), (x, Value(Scalar(float(exponent))))):
            return power(x, exponent)
    return None


def to_plain_loops(value: Value, rewriting: Rewriting) -> Value | None:
    """The rest, as windows, products and sums."""
    match value:
        case Value(ops.Conv() as op, (x, filters)):
            return conv(x, filters, op)
        case Value(ops.ConvFilters() as op, (x, g)):
            return conv_filters(x, g, op)
        case Value(ops.Matmul(), (a, b)):
            return matmul(a, b)
        case Value(ops.Pool() as op, (x,)):
            return pool(x, op)
        case Value(ops.LRN() as op, (x,)):
            return local_response(x, op, neighbour_sum(x * x, op.size))
    return None


def decompose(graph: Graph) -> Graph:
    return graph.rewrite(to_primitives)
