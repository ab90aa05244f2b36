"""Layers whose data decides which elements they pass on."""

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import SOME, layer_type
from demitasse.ir import ops
from demitasse.ir.build import as_matrix, concat, move_axis, narrow, reshape, stop, take_rows
from demitasse.ir.value import Value


def positions_where(layer: Layer, mask: Value) -> Value:
    """The row-major positions at which `mask` is not 0: a vector whose length the data decides. One to a layer."""
    layer.numbered(mask.count, "rows to choose from")
    count = layer.count(mask.count)
    return narrow(ops.Nonzero(count)(reshape(mask, (mask.count,))), 0, 1, count)


@layer_type("ArgMax")
def arg_max(layer: Layer, x: Value) -> Value:
    p = layer.proto.argmax_param
    k = layer.positive(p, "top_k")
    axis = layer.axis(p.axis if p.HasField("axis") else 0, x)
    lines = move_axis(x, axis, x.rank - 1) if p.HasField("axis") else as_matrix(x, 1)
    rows = as_matrix(lines, lines.rank - 1)
    layer.require(rows.shape[1], ">=", k, "top_k is {1} but there are only {0} values")
    layer.numbered(rows.shape[1], "values to choose from")
    indices = ops.TopK(k)(rows)
    values = stop(ops.Gather(1)(rows, indices))
    if p.HasField("axis"):
        return move_axis(reshape(values if p.out_max_val else indices, (*lines.shape[:-1], k)), x.rank - 1, axis)
    parts = [indices, values] if p.out_max_val else [indices]
    return reshape(concat(parts, 1), (x.shape[0], len(parts), k, *(1,) * (x.rank - 3)))


@layer_type("BatchReindex")
def batch_reindex(layer: Layer, x: Value, indices: Value) -> Value:
    layer.axis(0, x)
    layer.rank(indices, 1)
    return take_rows(x, indices)


@layer_type("Filter", tops=SOME)
def filter_rows(layer: Layer, first: Value, second: Value, *others: Value) -> list[Value]:
    blobs = [first, second, *others]
    bottoms, selector = blobs[:-1], blobs[-1]
    layer.require(len(layer.proto.top), "==", len(bottoms), "it has {0} tops for {1} bottoms to filter")
    batch = selector.shape[layer.axis(0, selector)]
    kept = positions_where(layer, layer.reshape(selector, (batch,), "values in the selector"))
    return [take_rows(layer.conform(x, (batch, *x.shape[1:]), f"bottom {i}"), kept) for i, x in enumerate(bottoms)]
