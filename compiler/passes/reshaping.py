"""The same convolution as Winograd's algorithm needs it: in two dimensions, with short filters and no stride."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from demitasse.ir import build, ops
from demitasse.ir.build import reshape
from demitasse.ir.ops import Window
from demitasse.ir.value import Value
from demitasse.support.sizes import Size, product


def as_images(x: Value, filters: Value, op: ops.Conv) -> list[Value]:
    """Convolutions of images that add up to it. A line is one row high; a volume takes one for each outer tap.

    Making those taps channels would save transforms, but hold a copy of the volume for each.
    """
    if len(op.windows) == 1:
        rows = (reshape(y, (*y.shape[:2], 1, y.shape[2])) for y in (x, filters))
        return [ops.Conv((Window(1), *op.windows), op.groups)(*rows)]
    outer, plane = op.windows[:-2], ops.Conv(op.windows[-2:], op.groups)
    places, steps = op.result(x.shape, filters.shape)[2:-2], [window.stride for window in outer]
    x, _ = build.pad_for(x, (*outer, Window(1), Window(1)))
    convolutions = []
    for tap in itertools.product(*(range(window.size) for window in outer)):
        starts = (position * window.dilation for position, window in zip(tap, outer, strict=True))
        planes = build.crop(x, (0, 0, *starts, 0, 0), (*x.shape[:2], *places, *x.shape[-2:]), (1, 1, *steps, 1, 1))
        pixels = build.move_axis(planes, 1, x.rank - 1)
        images = reshape(pixels, (product(pixels.shape[:-3]), *pixels.shape[-3:]))
        shape = (*filters.shape[:2], *filters.shape[-2:])
        taken = build.crop(filters, (0, 0, *tap, 0, 0), (*shape[:2], *(1,) * len(outer), *shape[2:]))
        convolutions.append(plane(build.move_axis(images, 3, 1), reshape(taken, shape)))
    return convolutions


def from_images(images: Value, conv: Value) -> Value:
    """The sum of `as_images`, in the shape of the convolution that it stands for."""
    batch, outputs, *extents = conv.shape
    return build.move_axis(reshape(build.move_axis(images, 1, 3), (batch, *extents, outputs)), conv.rank - 1, 1)


def _runs_of_taps(window: Window, longest: int) -> Iterator[tuple[int, Window]]:
    """The first tap of each, and its own window, which is padded so much less."""
    count = -(-window.size // longest)
    for start, end in itertools.pairwise(window.size * index // count for index in range(count + 1)):
        before, after = window.before - start * window.dilation, window.after - (window.size - end) * window.dilation
        yield start, replace(window, size=end - start, before=before, after=after)


def with_short_filters(x: Value, filters: Value, op: ops.Conv, longest: int) -> list[Value]:
    """Convolutions that add up to it, each with a part of its taps."""
    convolutions = []
    for runs in itertools.product(*(_runs_of_taps(window, longest) for window in op.windows)):
        starts, windows = zip(*runs, strict=True)
        taken = build.crop(filters, (0, 0, *starts), (*filters.shape[:2], *(window.size for window in windows)))
        convolutions.append(ops.Conv(windows, op.groups)(x, taken))
    return convolutions


def without_stride(x: Value, filters: Value, op: ops.Conv) -> Value:
    """The same convolution with stride 1 and smaller filters, on an input whose phases of the stride are channels."""
    taps = [-(-window.size // window.stride) for window in op.windows]

    def phases_as_channels(y: Value, extents: list[Size], before: list[int]) -> Value:
        split: list[Size] = []
        for axis, window in reversed(list(enumerate(op.windows, 2))):
            wanted, start = extents[axis - 2] * window.stride, before[axis - 2]
            # Never less than is wanted, whatever the size turns out to be.
            after = wanted - start - y.shape[axis]
            y = build.pad(y, axis, start, max(after, 0) if isinstance(after, int) else window.after + window.stride)
            y, split = build.narrow(y, axis, 0, wanted), [extents[axis - 2], window.stride, *split]
        y = reshape(y, (*y.shape[:2], *split))
        y = build.transpose(y, (0, *range(2, y.rank, 2), 1, *range(3, y.rank, 2)))
        return build.move_axis(reshape(y, (y.shape[0], *extents, product(y.shape[1 + len(taps) :]))), 1 + len(taps), 1)

    extents = [places + count - 1 for places, count in zip(op.result(x.shape, filters.shape)[2:], taps, strict=True)]
    x = phases_as_channels(x, extents, [window.before for window in op.windows])
    return ops.Conv(tuple(map(Window, taps)))(x, phases_as_channels(filters, list(taps), [0] * len(taps)))
