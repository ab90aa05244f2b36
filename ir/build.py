"""NumPy-like functions that build values. Each returns its input when there is nothing to do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from demitasse.ir import ops
from demitasse.ir.ops import Window, replaced
from demitasse.ir.value import Operand, Value, apply, as_value
from demitasse.support.sizes import Shape, Size, product

FLOAT_MAX = float(np.finfo(np.float32).max)
FLOAT_MIN = float(np.finfo(np.float32).tiny)


def constant(values: ArrayLike) -> Value:
    array = np.asarray(values, np.float32)
    return ops.Constant(array.shape, array.tobytes())()


def full(shape: Shape, number: Operand) -> Value:
    return broadcast(as_value(number), shape)


def arange(size: Size, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, 2 and so on along one axis of a value that broadcasts over the others."""
    return ops.Positions(replaced((1,) * rank, axis, size))()


def maximum(a: Operand, b: Operand) -> Value:
    """`b` where it is larger, else `a`: so `a` wins ties, and its NaNs come through."""
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return apply("min", a, b)


def equal(a: Operand, b: Operand) -> Value:
    return apply("equal", a, b)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return apply("where", condition, a, b)


def exp(x: Value) -> Value:
    return apply("exp", x)


def log(x: Value) -> Value:
    return apply("log", x)


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def tanh(x: Value) -> Value:
    return apply("tanh", x)


def sigmoid(x: Value) -> Value:
    return apply("sigmoid", x)


def truncate(x: Value) -> Value:
    return apply("truncate", x)


def floor(x: Value) -> Value:
    whole = truncate(x)
    return whole - (x < whole)


def ceil(x: Value) -> Value:
    whole = truncate(x)
    return whole + (x > whole)


def rounded(x: Value) -> Value:
    """Halves go away from zero, as in C."""
    whole = truncate(x)
    return whole + truncate((x - whole) * 2)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return maximum(minimum(x, high), low)


def reshape(x: Value, shape: Iterable[Size]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else ops.Reshape(shape)(x)


def as_matrix(x: Value, axis: int) -> Value:
    """The axes before `axis` as rows, the rest as columns."""
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


def aligned(x: Value, axis: int, rank: int) -> Value:
    """`x` with its axes placed from `axis` on, in a value that broadcasts over the others."""
    return reshape(x, (1,) * axis + x.shape + (1,) * (rank - axis - x.rank))


def broadcast(x: Value, shape: Shape) -> Value:
    return x if shape == x.shape else ops.Broadcast(shape)(x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else ops.Transpose(order)(x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def crop(x: Value, starts: Iterable[Size], shape: Iterable[Size], steps: Iterable[int] = ()) -> Value:
    op = ops.Slice(tuple(starts), tuple(shape), tuple(steps) or (1,) * x.rank)
    return x if op == ops.Slice((0,) * x.rank, x.shape, (1,) * x.rank) else op(x)


def narrow(x: Value, axis: int, start: Size, size: Size, step: int = 1) -> Value:
    steps = (step if other == axis else 1 for other in range(x.rank))
    return crop(x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, size), steps)


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return parts[0] if len(parts) == 1 else ops.Concat(axis)(*parts)


def pad(x: Value, axis: int, before: Size, after: Size, fill: float = 0) -> Value:
    first, last = (full(replaced(x.shape, axis, size), fill) for size in (before, after))
    return concat([first, x, last], axis)


def pad_for(x: Value, windows: Sequence[Window], fill: float = 0) -> tuple[Value, tuple[Window, ...]]:
    """`x` with the padding of windows over its last axes written out, and those windows without it."""
    for axis, window in reversed(list(enumerate(windows, x.rank - len(windows)))):
        x = pad(x, axis, max(window.before, 0), max(window.after, 0), fill)
        skipped = max(-window.before, 0)
        x = narrow(x, axis, skipped, x.shape[axis] - skipped + min(window.after, 0))
    return x, tuple(replace(window, before=0, after=0) for window in windows)


def unfold(x: Value, windows: Sequence[Window], fill: float = 0) -> Value:
    padded, bare = pad_for(x, windows, fill)
    return ops.Unfold(bare)(padded)


def reduce(function: str, x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axis for axis in axes if x.shape[axis] != 1)
    return ops.Reduce(function, axes)(x) if axes else x


def total(x: Value) -> Value:
    return reshape(reduce("sum", x, range(x.rank)), ())


def mean(x: Value, axes: Sequence[int]) -> Value:
    return reduce("sum", x, axes) / product(x.shape[axis] for axis in axes)


def stop(x: Value) -> Value:
    """`x`, as a constant to any gradient."""
    return ops.Surrogate()(x)


def with_gradient_of(x: Value, surrogate: Value) -> Value:
    """`x`, differentiated as `surrogate` is. Only the surrogate's gradient is ever computed, not its value."""
    return ops.Surrogate()(x, surrogate)


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def spread(x: Value, axis: int, start: Size, step: int, size: Size) -> Value:
    """The inverse of `narrow`: `size` zeros along `axis`, with the elements of `x` every `step` from `start`."""
    count = x.shape[axis]
    if step > 1 and count != 1:
        single = reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        x = reshape(pad(single, axis + 1, 0, step - 1), replaced(x.shape, axis, count * step))
        x = narrow(x, axis, 0, (count - 1) * step + 1)
    return pad(x, axis, start, size - start - x.shape[axis])


def take_rows(x: Value, indices: Value) -> Value:
    """`x[indices]` for a vector of indices."""
    return ops.Gather(0)(x, aligned(indices, 0, x.rank))


def checked_indices(indices: Value, size: Size) -> Value:
    """`indices` as whole numbers. One that is not from 0 to `size - 1` fails the run."""
    return ops.Gather(0)(arange(size, 0, indices.rank), indices)
