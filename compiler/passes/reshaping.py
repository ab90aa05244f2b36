"""The same convolution in two dimensions, or without its stride, as Winograd's algorithm needs it."""

from demitasse.ir import build, ops
from demitasse.ir.build import reshape
from demitasse.ir.ops import Window
from demitasse.ir.value import Value
from demitasse.support.sizes import Size, product


def as_images(x: Value, filters: Value, op: ops.Conv) -> Value:
    """A convolution of images. A line is one row high; a volume's planes are images, and its outer taps channels."""
    (outputs, channels, *_), outer = filters.shape, len(op.windows) - 2
    if outer < 0:
        rows = (reshape(y, (*y.shape[:2], 1, y.shape[2])) for y in (x, filters))
        return ops.Conv((Window(1), *op.windows), op.groups)(*rows)
    patches = build.unfold(x, (*op.windows[:outer], Window(1), Window(1)))
    batch, _, *places = patches.shape[: x.rank]
    taps = filters.shape[2:-2]
    patches = reshape(patches, (batch, op.groups, channels, *places, *taps))
    pixels = build.transpose(patches, (0, *range(3, x.rank + 1), 1, *range(x.rank + 1, patches.rank), 2))
    images = reshape(pixels, (product([batch, *places[:outer]]), *places[outer:], x.shape[1] * product(taps)))
    filters = reshape(build.move_axis(filters, 1, 1 + outer), (outputs, product(taps) * channels, *filters.shape[-2:]))
    return ops.Conv(op.windows[outer:], op.groups)(build.move_axis(images, 3, 1), filters)


def from_images(images: Value, conv: Value) -> Value:
    """The result of `as_images`, in the shape of the convolution that it stands for."""
    batch, outputs, *extents = conv.shape
    return build.move_axis(reshape(build.move_axis(images, 1, 3), (batch, *extents, outputs)), conv.rank - 1, 1)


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
