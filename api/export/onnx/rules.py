"""Each op of the IR in ONNX's operators; irregular.py has the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demitasse.compiler.passes.decompose import window_counts
from demitasse.export.onnx.builder import BOOL, FLOAT, INT, Builder, Operand, Tensor
from demitasse.ir import build, ops
from demitasse.ir.graph import Rewriting
from demitasse.ir.ops import Window, replaced
from demitasse.ir.value import Map, Op, Scalar, Value
from demitasse.support.errors import Error
from demitasse.support.sizes import Expr, Shape, Size, product

RULES: dict[type[Op], Callable[..., Operand]] = {}

_ARITHMETIC = ("abs", "add", "div", "exp", "log", "max", "min", "mul", "pow", "sigmoid", "sqrt", "sub", "tanh")


def rule[Rule: Callable[..., Operand]](kind: type[Op]) -> Callable[[Rule], Rule]:
    """Register `function(builder, op, *inputs)`. It is never asked for a value that depends on weights alone."""

    def register(function: Rule) -> Rule:
        RULES[kind] = function
        return function

    return register


# Sources


@rule(Scalar)
def size(b: Builder, op: Scalar) -> Tensor:
    return b.Cast(b.Squeeze(op.number), to=FLOAT)


@rule(ops.Positions)
def positions(b: Builder, op: ops.Positions) -> Tensor:
    return b.Reshape(b.Cast(b.arange(product(op.shape)), to=FLOAT), op.shape)


@rule(ops.State)
def state(b: Builder, op: ops.State) -> Operand:
    """A model keeps nothing between runs, so each is the net's first."""
    return b.weights[op.name] if op.name in b.weights else b.Expand(0.0, op.shape)


# Views


@rule(ops.Reshape)
def reshape(b: Builder, op: ops.Reshape, x: Value) -> Tensor:
    """Engines plan best around a constant shape, in which 0 keeps a size and -1 is whatever remains."""
    if 0 in op.shape:
        b.opset = 14
        return b.Reshape(x, op.shape, allowzero=1)
    sizes = [0 if isinstance(n, Expr) and x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(op.shape)]
    if sum(isinstance(n, Expr) for n in sizes) == 1:
        sizes = [-1 if isinstance(n, Expr) else n for n in sizes]
    return b.Reshape(x, sizes)


@rule(ops.Broadcast)
def broadcast(b: Builder, op: ops.Broadcast, x: Value) -> Tensor:
    return b.Expand(x, [1 if x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(op.shape)])


@rule(ops.Transpose)
def transpose(b: Builder, op: ops.Transpose, x: Value) -> Tensor:
    return b.Transpose(x, perm=op.order)


@rule(ops.Slice)
def crop(b: Builder, op: ops.Slice, x: Value) -> Operand:
    """Sizes that must agree are not cut to fit, so that the next operator fails where the net would refuse."""
    cuts = [
        (start, start + (count - 1) * step + 1 if step > 0 else start + (count - 1) * step - 1 - extent, axis, step)
        for axis, (extent, start, count, step) in enumerate(zip(x.shape, op.starts, op.shape, op.steps, strict=True))
        if (start, step) != (0, 1) or not b.agree(count, extent)
    ]
    return b.Slice(x, *zip(*cuts, strict=True)) if cuts else x


@rule(ops.Unfold)
def unfold(b: Builder, op: ops.Unfold, x: Value) -> Tensor:
    lead, result = x.rank - len(op.windows), b.tensor(x)
    for axis, window in reversed(list(enumerate(op.windows, lead))):
        starts = b.Mul(b.Unsqueeze(b.arange(window.places(x.shape[axis])), 1), window.stride)
        result = b.Gather(result, b.Add(starts, range(0, window.span, window.dilation)), axis=axis)
    rank = x.rank + len(op.windows)
    return b.Transpose(result, perm=[*range(lead), *range(lead, rank, 2), *range(lead + 1, rank, 2)])


@rule(ops.Concat)
def concat(b: Builder, op: ops.Concat, *parts: Value) -> Tensor:
    return b.Concat(*parts, axis=op.axis)


# Computation


def truth(b: Builder, x: Value) -> Tensor:
    """Where `x` is not zero."""
    match x.op:
        case Map("greater" | "equal" as comparison):
            return b.node(comparison.title(), x.inputs, {})[0]
    return b.Cast(x, to=BOOL)


@rule(Map)
def elementwise(b: Builder, op: Map, *inputs: Value) -> Tensor:
    match op.function, inputs:
        case "greater" | "equal", _:
            return b.Cast(truth(b, op(*inputs)), to=FLOAT)
        case "where", (condition, first, second):
            return b.Where(truth(b, condition), first, second)
        case "truncate", (x,):
            return b.Mul(b.Sign(x), b.Floor(b.Abs(x)))
        case "random", _:
            raise Error("it draws random numbers, which an ONNX model cannot repeat; export the test phase")
        case function, _ if function not in _ARITHMETIC:
            raise Error(f"ONNX export has no rule for the function {function}")
    return b.node(op.function.title(), inputs, {})[0]


def spans_image(axes: Sequence[int], x: Value) -> bool:
    return x.rank == 4 and tuple(axes) == (2, 3)


@rule(ops.Reduce)
def reduce(b: Builder, op: ops.Reduce, x: Value) -> Tensor:
    if op.function == "sum":
        return b.ReduceSum(x, op.axes)
    return b.GlobalMaxPool(x) if spans_image(op.axes, x) else b.ReduceMax(x, axes=op.axes)


def whole(b: Builder, indices: Value) -> Operand:
    return b.array(indices).astype(np.int64) if b.is_static(indices) else b.Cast(indices, to=INT)


@rule(ops.Gather)
def gather(b: Builder, op: ops.Gather, table: Value, indices: Value) -> Tensor:
    shape = op.result(table.shape, indices.shape)
    if isinstance(table.op, ops.Positions) and table.count == table.shape[op.axis]:  # it only checks their range
        return b.Floor(indices)
    if indices.count == indices.shape[op.axis]:
        return b.Gather(table, b.Reshape(whole(b, indices), -1), axis=op.axis)

    def expanded(x: Operand, has: Shape, needs: Shape) -> Operand:
        return x if has == needs else b.Expand(x, needs)

    tables = expanded(table, table.shape, replaced(shape, op.axis, table.shape[op.axis]))
    return b.GatherElements(tables, expanded(whole(b, indices), indices.shape, shape), axis=op.axis)


@rule(ops.Matmul)
def matmul(b: Builder, op: ops.Matmul, x: Value, weights: Value, bias: Value | None = None) -> Tensor:
    """Weights get one row for each output, as in Caffe and as engines expect them."""
    if not b.is_static(weights):
        return b.Gemm(x, weights, *filter(None, [bias]))
    rows = weights.inputs[0] if weights.op == ops.Transpose((1, 0)) else build.transpose(weights, (1, 0))
    return b.Gemm(x, rows, *filter(None, [bias]), transB=1)


def _least_padded(window: Window, extent: Size) -> Window:
    """The same windows, padded evenly if that gives as many, and otherwise no further than the last one reaches."""
    even = replace(window, after=window.before)
    if even.places(extent) == window.places(extent):
        return even
    reach = (window.places(extent) - 1) * window.stride + window.span - window.before - extent
    return replace(window, after=max(reach, 0)) if isinstance(reach, int) else window


def _fitted(windows: Sequence[Window], x: Value) -> list[Window]:
    return [_least_padded(window, extent) for window, extent in zip(windows, x.shape[2:], strict=True)]


def _geometry(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "kernel_shape": [window.size for window in windows],
        "strides": [window.stride for window in windows],
        "pads": [window.before for window in windows] + [window.after for window in windows],
    }


@rule(ops.Conv)
def conv(b: Builder, op: ops.Conv, x: Value, filters: Value, bias: Value | None = None) -> Tensor:
    dilations = [window.dilation for window in op.windows]
    geometry = _geometry(_fitted(op.windows, x))
    return b.Conv(x, filters, *filter(None, [bias]), group=op.groups, dilations=dilations, **geometry)


@rule(ops.Deconv)
def deconv(b: Builder, op: ops.Deconv, x: Value, filters: Value, bias: Value | None = None) -> Tensor:
    geometry = _geometry(op.windows) | {"dilations": [window.dilation for window in op.windows]}
    beyond = [
        wanted - (window.stride * (extent - 1) + window.span - window.before - window.after)
        for window, extent, wanted in zip(op.windows, x.shape[2:], op.extents, strict=True)
    ]
    if any(beyond):
        geometry["output_padding"] = beyond
    return b.ConvTranspose(x, filters, *filter(None, [bias]), group=op.groups, **geometry)


def with_a_spatial_axis(value: Value, rewriting: Rewriting) -> Value | None:
    """Caffe also convolves a matrix, which ONNX does not."""
    if not isinstance(value.op, ops.Conv | ops.Deconv) or value.op.windows:
        return None
    op = replace(value.op, windows=(Window(1),))
    op = replace(op, extents=(1,)) if isinstance(op, ops.Deconv) else op
    return build.reshape(op(*(build.aligned(x, 0, 3) for x in value.inputs)), value.shape)


def to_plain_pooling(value: Value, rewriting: Rewriting) -> Value | None:
    """Caffe's edges that no ONNX pooling has: a mean that counts only part of the padding, and an empty window."""
    if not isinstance(value.op, ops.Pool):
        return None
    (x,), function = value.inputs, value.op.function
    windows = _fitted(value.op.windows, x)
    has_empty = any(max(window.before, window.after) >= window.size for window in windows)
    counts_part = any(w.before for w in windows) and any(w.after != w.before for w in windows)
    if not (has_empty or (function == "mean" and counts_part)):
        return None
    fill = -build.FLOAT_MAX if function == "max" else 0
    padded, bare = build.pad_for(x, windows, fill) if has_empty else (x, tuple(windows))
    pooled = ops.Pool("max" if function == "max" else "sum", bare)(padded)
    return pooled / window_counts(x, value.op.windows) if function == "mean" else pooled


@rule(ops.Pool)
def pool(b: Builder, op: ops.Pool, x: Value) -> Tensor:
    """Rounding up is spelt as padding, because engines disagree about the last window of `ceil_mode`."""
    windows = _fitted(op.windows, x)
    if op.function == "max":
        return b.MaxPool(x, **_geometry(windows))
    counts_padding = op.function == "sum" or any(window.before for window in windows)
    mean = b.AveragePool(x, count_include_pad=int(counts_padding), **_geometry(windows))
    return b.Mul(mean, float(np.prod([window.size for window in windows]))) if op.function == "sum" else mean


@rule(ops.LRN)
def local_response(b: Builder, op: ops.LRN, x: Value) -> Tensor:
    return b.LRN(x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))


@rule(ops.Softmax)
def softmax(b: Builder, op: ops.Softmax, x: Value) -> Tensor:
    return b.Softmax(x, axis=op.axis)
