"""What each operation means, in plain float64 NumPy. Tests compare generated code with this; nets never run on it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.ir import ops, tuned
from demitasse.ir.build import FLOAT_MAX
from demitasse.ir.graph import Graph
from demitasse.ir.value import Map, Scalar, Value
from demitasse.support.sizes import Bindings, Expr, hint

type Array = NDArray[np.float64]


def _scramble(bits: NDArray[np.uint32]) -> NDArray[np.uint32]:
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> np.uint32(shift)) * np.uint32(multiplier)
    return bits ^ bits >> np.uint32(16)


def _random(position: Array, seed: Array, count: Array) -> Array:
    first, second, third = (np.asarray(part).astype(np.uint32) for part in (seed, count, position))
    bits = _scramble(_scramble(third + _scramble(first)) ^ _scramble(second + first))
    return ((bits >> np.uint32(9)) + 0.5) / 2**23


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "div": np.divide,
    "equal": np.equal,
    "exp": np.exp,
    "greater": np.greater,
    "log": np.log,
    "max": lambda a, b: np.where(a < b, b, a),
    "min": lambda a, b: np.where(b < a, b, a),
    "mul": np.multiply,
    "pow": np.power,
    "random": _random,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tanh": np.tanh,
    "truncate": np.trunc,
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}


def evaluate(graph: Graph, sources: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Each output, and each assigned source, by name."""
    sizes: dict[str, int] = {}
    arrays: dict[Value, Array] = {}
    for value in graph:
        if isinstance(value.op, ops.Source):
            arrays[value] = np.asarray(sources[value.op.name], np.float64)
            sizes.update(zip(map(str, value.shape), arrays[value].shape, strict=False))
    for value in graph:
        if value not in arrays:
            with np.errstate(all="ignore"):
                result = _compute(value, [arrays[needed] for needed in value.inputs], Bindings(sizes))
            arrays[value] = np.asarray(result, np.float64)
            if isinstance(value.op, ops.Nonzero):
                sizes[str(value.op.count)] = int(arrays[value][0])
    named = {
        result: result.inputs[0].op if isinstance(result.op, ops.Assign) else result.op for result in graph.results
    }
    return {op.name: arrays[result] for result, op in named.items() if isinstance(op, ops.Source | ops.Output)}


def _compute(value: Value, inputs: list[Array], size: Bindings) -> Any:
    shape = size.shape(value.shape)
    x = inputs[0] if inputs else np.zeros(())
    match value.op:
        case Scalar(number):
            return size(number) if isinstance(number, Expr) else number
        case ops.Constant(data=data):
            return np.frombuffer(data, np.float32).reshape(shape)
        case ops.Positions():
            return np.arange(size(value.count)).reshape(shape)
        case ops.Output() | ops.Assign():
            return inputs[-1]
        case Map(function):
            return FUNCTIONS[function](*inputs)
        case ops.Reshape():
            return x.reshape(shape)
        case ops.Broadcast():
            return np.broadcast_to(x, shape)
        case ops.Transpose(order):
            return x.transpose(order)
        case ops.Slice(starts, _, steps):
            return x[np.ix_(*(size(a) + np.arange(n) * step for a, n, step in zip(starts, shape, steps, strict=True)))]
        case ops.Unfold(windows):
            return _unfold(x, windows)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis)
        case ops.Reduce("sum", axes):
            return x.sum(axes, keepdims=True)
        case ops.Reduce("max", axes):
            return x.max(axes, keepdims=True, initial=-np.inf)
        case ops.Gather(axis):
            return np.take_along_axis(x, inputs[1].astype(int), axis)
        case ops.ScatterAdd():
            return (np.arange(shape[0])[:, None] == inputs[1].astype(int)) @ x
        case ops.Surrogate():
            return x
        case ops.ConvFilters(windows, groups):
            axes = (0, *range(2, x.ndim))
            parts = zip(np.split(inputs[1], groups, 1), np.split(_unfold(x, windows), groups, 1), strict=True)
            return np.concatenate([np.tensordot(gradient, patches, (axes, axes)) for gradient, patches in parts])
        case tuned.ArgMax(windows):
            return _unfold(x, windows, -np.inf).reshape(*shape, -1).argmax(-1)
        case tuned.Spread(windows, function):
            taps = np.arange(windows[0].size * windows[1].size).reshape(windows[0].size, -1)
            shares: dict[str, Callable[[], Any]] = {
                "sum": lambda: np.ones(taps.shape),
                "max": lambda: inputs[1][..., None, None] == taps,
                "dot": lambda: np.moveaxis(inputs[1][0], -1, 0)[:, None, None],
            }
            return _fold(x[..., None, None] * shares[function](), windows, shape)
        case tuned.ChannelSum(span):
            return _neighbour_sum(x, span)
        case ops.Matmul():
            return x @ inputs[1]
        case ops.Conv(windows, groups):
            return _conv(x, inputs[1], windows, groups)
        case ops.Deconv(windows, groups):
            return _deconv(x, inputs[1], windows, groups, shape)
        case ops.Pool(function, windows):
            return _pool(x, function, windows)
        case ops.LRN(span, alpha, beta, k):
            return x * (k + alpha / span * _neighbour_sum(x * x, span)) ** -beta
        case ops.Softmax(axis):
            powers = np.exp(x - x.max(axis, keepdims=True))
            return powers / powers.sum(axis, keepdims=True)
        case ops.TopK():
            return np.argsort(x, axis=1, kind="stable")[:, ::-1][:, : shape[1]]
        case ops.Scatter():
            result = np.zeros(shape)
            np.put_along_axis(result, inputs[1].astype(int), x, 1)
            return result
        case ops.NonMaxSuppression() as op:
            result, boxes = np.full(shape, -1), np.broadcast_to(x, (*inputs[1].shape, 4))
            for row in np.ndindex(shape[:2]):
                kept = _survivors(boxes[row], inputs[1][row], op, shape[2])[: size(op.most)]
                result[row][: len(kept)] = kept
            return result
        case ops.BoxPool(function):
            return np.reshape([_box_pool(x, box, function) for box in inputs[1]], shape)
        case ops.BoxSpread(function):
            result, pixels = np.zeros(shape), np.arange(shape[1] * shape[2]).reshape(*shape[1:3], 1)
            for box, region in enumerate(map(_region, inputs[1])):
                inside = pixels[region[1:]]
                result[region] += x[box] * (inside == inputs[2][box] if function == "max" else 1 / max(inside.size, 1))
            return result
        case ops.Nonzero():
            found = np.flatnonzero(x)
            return np.concatenate([[found.size], found, np.zeros(x.size - found.size)])
    raise NotImplementedError(f"{value.op} exists only in generated code")


def _unfold(x: Array, windows: tuple[ops.Window, ...], fill: float = 0) -> Array:
    lead = x.ndim - len(windows)
    for axis, window in enumerate(windows, lead):
        places = np.arange(hint(window.places(x.shape[axis])))[:, None] * window.stride - window.before
        indices = places + np.arange(window.size) * window.dilation
        inside = (indices >= 0) & (indices < x.shape[axis])
        taken = np.insert(np.moveaxis(x, axis, -1), 0, fill, -1)[..., np.where(inside, indices + 1, 0)]
        x = np.moveaxis(taken, -2, axis)
    return x


def _conv(x: Array, filters: Array, windows: tuple[ops.Window, ...], groups: int) -> Array:
    rank = len(windows)
    axes = ([1, *range(2 + rank, 2 + 2 * rank)], [*range(1, 2 + rank)])
    parts = zip(np.split(_unfold(x, windows), groups, 1), np.split(filters, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(patches, w, axes) for patches, w in parts], -1), -1, 1)


def _deconv(x: Array, filters: Array, windows: tuple[ops.Window, ...], groups: int, shape: tuple[int, ...]) -> Array:
    parts = zip(np.split(x, groups, 1), np.split(filters, groups), strict=True)
    patches = np.concatenate([np.moveaxis(np.tensordot(a, w, (1, 0)), x.ndim - 1, 1) for a, w in parts], 1)
    return _fold(patches, windows, shape)


def _neighbour_sum(x: Array, span: int) -> Any:
    return np.moveaxis(_unfold(np.moveaxis(x, 1, -1), (ops.Window(span, 1, span // 2, span // 2),)).sum(-1), -1, 1)


def _fold(patches: Array, windows: tuple[ops.Window, ...], shape: tuple[int, ...]) -> Array:
    result = np.zeros(np.prod(shape, dtype=int) + 1)  # the last element collects what falls on padding
    targets = _unfold(np.arange(result.size - 1.0).reshape(shape), windows, fill=-1)
    np.add.at(result, targets.astype(int), patches)
    return result[:-1].reshape(shape)


def _pool(x: Array, function: str, windows: tuple[ops.Window, ...]) -> Any:
    if function == "max":
        return _unfold(x, windows, -FLOAT_MAX).max((-2, -1), initial=-FLOAT_MAX)
    sums = _unfold(x, windows).sum((-2, -1))
    if function == "sum":
        return sums
    counted = np.ones([extent + 2 * window.before for extent, window in zip(x.shape[2:], windows, strict=True)])
    beyond = tuple(ops.Window(w.size, w.stride, 0, w.after - w.before) for w in windows)
    return sums / _unfold(counted, beyond).sum((-2, -1))


def _survivors(boxes: Array, scores: Array, op: ops.NonMaxSuppression, candidates: int) -> list[int]:
    kept: list[int] = []
    limit, areas = op.overlap, (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for index in np.argsort(-scores, kind="stable")[: min(candidates, int((scores > op.least_score).sum()))]:
        sides = np.minimum(boxes[kept, 2:], boxes[index, 2:]) - np.maximum(boxes[kept, :2], boxes[index, :2])
        shared = sides.clip(0).prod(1)
        if not (shared / (areas[kept] + areas[index] - shared) > limit).any():
            kept.append(int(index))
            limit *= op.decay if limit > 0.5 else 1
    return kept


def _region(box: Array) -> tuple[int, slice, slice]:
    image, left, top, right, bottom = (int(edge) for edge in box.clip(0))
    return image, slice(top, bottom), slice(left, right)


def _box_pool(images: Array, box: Array, function: str) -> Any:
    _, height, width, channels = images.shape
    values = images[_region(box)].reshape(-1, channels)
    if not values.size:
        return np.full(channels, -1 if function == "argmax" else 0)
    if function == "argmax":
        return np.arange(height * width).reshape(height, width)[_region(box)[1:]].ravel()[values.argmax(0)]
    return values.max(0) if function == "max" else values.mean(0)
