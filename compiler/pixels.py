"""Built-in preprocessing: inputs that arrive as 8-bit images, and the arithmetic that makes them the net's floats.

It is ordinary elementwise work on a view of the bytes, so it fuses with the copy that pads the first layer's input
and puts its channels last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from demitasse.compiler.lowering import Lowered
from demitasse.ir import build, ops
from demitasse.ir.graph import Rewriting
from demitasse.ir.value import Value
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.sizes import Shape, Size, shape_text


@dataclass(frozen=True)
class Pixels:
    """Has an input take uint8 images, batch x height x width x channels. The net sees `(pixel - mean) * scale`.

    mean, scale: a number, one for each channel, or a channels x height x width array; in the net's channel order.
        Of an array that is larger than the images, the middle counts.
    reverse_channels: the images are RGB and the net wants BGR, or the other way round.
    """

    mean: ArrayLike = 0
    scale: ArrayLike = 1
    reverse_channels: bool = False


def pixels_by_input(pixels: Pixels | Mapping[str, Pixels] | None, inputs: Mapping[str, Shape]) -> dict[str, Pixels]:
    """Settings without a name are for the net's one image."""
    images = [name for name, shape in inputs.items() if len(shape) == 4]
    if isinstance(pixels, Pixels):
        if len(images) != 1:
            raise Error(f"say which input takes pixels; those with four axes are: {listed(images)}")
        return {images[0]: pixels}
    if not isinstance(pixels, Mapping | None) or not all(isinstance(each, Pixels) for each in (pixels or {}).values()):
        raise Error("pixels must be a demitasse.Pixels, or a dict of them by input name")
    for name in pixels or {}:
        if name not in images:
            hint = suggestion(name, images) or f"; those with four axes are: {listed(images)}"
            raise Error(f"there is no image input {quoted(name)} to take pixels{hint}")
    return dict(pixels or {})


def _middle(size: int, wanted: Size) -> slice:
    """What Caffe's data layers take of a mean image when they crop for testing."""
    if isinstance(wanted, int) and size > wanted:
        return slice((size - wanted) // 2, (size + wanted) // 2)
    return slice(None)


def _constant(what: str, given: ArrayLike, image: ops.Input) -> Value:
    subject = f"the {what} for input {quoted(image.name)}"
    try:
        array = np.array(given, np.float32)
    except (TypeError, ValueError):
        raise Error(f"{subject} is not an array of numbers") from None
    if array.ndim > 1:
        rows, columns = map(_middle, array.shape[-2:], image.shape[2:])
        array = array[..., rows, columns]
    shape = (1, array.size, 1, 1) if array.ndim < 2 else (1,) * (4 - array.ndim) + array.shape
    if len(shape) != 4 or any(size not in (1, full) for size, full in zip(shape, image.shape, strict=True)):
        raise Error(
            f"{subject} has shape {shape_text(np.shape(given))}, but must be a number, one for each of the "
            f"{image.shape[1]} channels, or {shape_text(image.shape[1:])}"
        )
    if not np.isfinite(array).all():
        raise Error(f"{subject} is not finite")
    return ops.Constant(shape, array.tobytes())()


def _converted(image: ops.Input, pixels: Pixels) -> Value:
    batch, channels, height, width = image.shape
    x = build.move_axis(ops.Bytes((batch, height, width, channels), image.name)(), 3, 1)
    if pixels.reverse_channels:
        x = ops.Slice((0, channels - 1, 0, 0), image.shape, (1, -1, 1, 1))(x)
    # Constants, unlike scalars, are never simplified away: so it is always elementwise work that reads the bytes.
    return (x - _constant("mean", pixels.mean, image)) * _constant("scale", pixels.scale, image)


def taking_pixels(lowered: Lowered, pixels: Mapping[str, Pixels]) -> Lowered:
    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        op = value.op
        return _converted(op, pixels[op.name]) if isinstance(op, ops.Input) and op.name in pixels else None

    return replace(lowered, graph=lowered.graph.rewrite(rule)) if pixels else lowered
