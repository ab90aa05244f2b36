"""Where a value's elements lie in memory, and what views do to that."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from demitasse.ir import ops
from demitasse.ir.value import Value
from demitasse.support.sizes import Shape, Size, product


@dataclass(frozen=True)
class Layout:
    """Element `index` lies `offset + sum(index * strides)` floats into the memory of `storage`."""

    storage: Value
    offset: Size
    strides: Shape

    def broadcast(self, shape: Shape, rank: int) -> Shape:
        """The strides that read a value of `shape` over a larger one: 0 along the axes it lacks."""
        if not shape:
            return (0,) * rank
        return tuple(0 if size == 1 else stride for size, stride in zip(shape, self.strides, strict=True))


def axis_order(rank: int, channels_last: bool) -> list[int]:
    """Outermost first."""
    return [0, *range(2, rank), 1] if channels_last and rank > 2 else list(range(rank))


def dense_strides(shape: Shape, channels_last: bool = False) -> Shape:
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(axis_order(len(shape), channels_last)):
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)


def dense(value: Value, channels_last: bool = False) -> Layout:
    return Layout(value, 0, dense_strides(value.shape, channels_last))


def allocated_shape(layout: Layout) -> Shape:
    """The shape of the memory that a value's own layout needs: its own, with any gap between pixels."""
    shape, strides = layout.storage.shape, layout.strides
    return ops.replaced(shape, 1, strides[-1]) if len(shape) > 2 and strides[-1] != 1 else shape


def is_row_major(shape: Shape, layout: Layout) -> bool:
    return layout.broadcast(shape, 0) == replace(layout, strides=dense_strides(shape)).broadcast(shape, 0)


def has_adjacent_channels(shape: Shape, layout: Layout) -> bool:
    return shape[1] == 1 or layout.strides[1] == 1


def coalesce(shape: Shape, axes: Iterable[int], all_strides: Sequence[Shape]) -> list[tuple[Size, int]]:
    """Merge successive `axes` that every operand steps through as one. Each run is (extent, innermost axis)."""
    runs: list[tuple[Size, int]] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if runs and all(strides[runs[-1][1]] == strides[axis] * shape[axis] for strides in all_strides):
            runs[-1] = (runs[-1][0] * shape[axis], axis)
        else:
            runs.append((shape[axis], axis))
    return runs


def view_layout(view: Value, layout: Layout) -> Layout | None:
    """The layout of a view whose input has `layout`, or None if strides cannot express it."""
    shape, strides = view.inputs[0].shape, layout.strides
    match view.op:
        case ops.Transpose(order):
            return replace(layout, strides=tuple(strides[axis] for axis in order))
        case ops.Broadcast():
            return replace(layout, strides=layout.broadcast(shape, view.rank))
        case ops.Slice(starts, _, steps):
            offset = layout.offset + sum(start * stride for start, stride in zip(starts, strides, strict=True))
            return Layout(layout.storage, offset, tuple(s * step for s, step in zip(strides, steps, strict=True)))
        case ops.Unfold(windows):
            lead = len(shape) - len(windows)
            pairs = list(zip(strides[lead:], windows, strict=True))
            places, taps = (s * w.stride for s, w in pairs), (s * w.dilation for s, w in pairs)
            return replace(layout, strides=(*strides[:lead], *places, *taps))
    reshaped = _reshaped_strides(shape, strides, view.shape)
    return None if reshaped is None else replace(layout, strides=reshaped)


def _reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Each new axis must lie within one run of evenly spaced elements."""
    runs = [(extent, strides[axis]) for extent, axis in coalesce(old, range(len(old)), [strides])] or [(1, 1)]
    result: list[Size] = []
    taken: list[Size] = []
    for size in reversed(new):
        if size != 1 and len(runs) > 1 and product(taken) == runs[-1][0]:
            runs.pop()
            taken = []
        result.append(runs[-1][1] * product(taken))
        taken.append(size)
    return tuple(reversed(result)) if len(runs) == 1 else None
