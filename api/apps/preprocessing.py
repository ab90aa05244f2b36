"""From a picture to a net's input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demitasse.caffe.images import ten_crops
from demitasse.runtime.native import Array
from demitasse.support.errors import Error
from demitasse.support.sizes import shape_text

type Pixels = NDArray[Any]  # channels x height x width, or a batch of those

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """A picture is resized and cropped to `shape`, and the net sees `(pixel - mean) * scale`, for pixels up to 255."""

    shape: tuple[int, ...]  # channels, height, width
    mean: Any = (0,)  # one value, one for each channel, or an image
    scale: float = 1
    order: str = "BGR"
    resize: int | None = None  # the side of the square that crops are taken from; None resizes to `shape` itself
    keep_aspect: bool = False  # cut the picture's longer side to fit, where Caffe squashes it
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        channels, *size = self.shape
        mean = np.asarray(self.mean, np.float32)
        is_image = mean.ndim == 3 and len(mean) == channels and min(np.subtract(mean.shape[1:], size)) >= 0
        if not (is_image or mean.shape in ((1,), (channels,))):
            raise Error(f"a mean of shape {shape_text(mean.shape)} does not fit the input, {shape_text(self.shape)}")
        if not np.isfinite(mean).all() or not math.isfinite(self.scale) or not self.scale:
            raise Error("the mean and the scale must be finite, and the scale not 0")
        if self.resize is not None and not (isinstance(self.resize, int) and self.resize >= max(size)):
            raise Error(f"cannot crop {shape_text(size)} from a picture resized to {self.resize}")
        if self.order not in ("BGR", "RGB") or self.interpolation not in _FILTERS:
            raise Error(f"the order must be BGR or RGB, and the interpolation {' or '.join(_FILTERS)}")
        object.__setattr__(self, "mean", mean)

    @property
    def resized_shape(self) -> tuple[int, ...]:
        return (self.shape[0], self.resize, self.resize) if self.resize else self.shape

    @property
    def side(self) -> int:
        """The most pixels that it needs along either axis of a picture."""
        return max(self.resized_shape[1:])

    @property
    def channel_means(self) -> list[float]:
        means = self.mean.reshape(len(self.mean), -1).mean(axis=1)
        return [round(float(value), 4) for value in np.broadcast_to(means, self.shape[0])]

    def resized(self, photo: Image.Image) -> Pixels:
        _, height, width = self.resized_shape
        box = None
        if self.keep_aspect:  # only the part that is kept is resized
            zoom = max(width / photo.width, height / photo.height)
            (left, right), (top, bottom) = _kept(photo.width, zoom, width), _kept(photo.height, zoom, height)
            box = (left, top, right, bottom)
        return self.planes(photo.resize((width, height), _FILTERS[self.interpolation], box))

    def planes(self, photo: Image.Image) -> Pixels:
        if self.shape[0] == 1:
            return np.asarray(photo.convert("L"))[None]
        planes = b"".join(photo.tobytes("raw", band) for band in self.order)
        return np.frombuffer(planes, np.uint8).reshape(3, photo.height, photo.width)

    def centre(self, pixels: Pixels) -> Pixels:
        _, height, width = self.shape
        top, left = (pixels.shape[-2] - height) // 2, (pixels.shape[-1] - width) // 2
        return pixels[..., top : top + height, left : left + width]

    def ten_crops(self, pixels: Pixels) -> list[Pixels]:
        return [crop.transpose(2, 0, 1) for crop in ten_crops(pixels.transpose(1, 2, 0), *self.shape[1:])]

    def normalized(self, crops: list[Pixels]) -> Array:
        batch = np.array(crops, np.float32)
        batch -= self.centre(self.mean) if self.mean.ndim == 3 else self.mean[:, None, None]
        batch *= self.scale
        return batch

    def transform(self) -> dict[str, Any]:
        """The mean and the scale, as a data layer's transform_param has them."""
        return {"mean_value": self.channel_means} | ({} if self.scale == 1 else {"scale": self.scale})

    def settings(self) -> dict[str, Any]:
        """As model.json has them."""
        return {name: value for name, value in vars(self).items() if name != "shape"} | {"mean": self.channel_means}


def _kept(length: int, zoom: float, wanted: int) -> tuple[float, float]:
    """The stretch of an axis that a central crop keeps, once the axis is resized to a whole number of pixels."""
    resized = max(int(length * zoom), wanted)
    start = (resized - wanted) // 2
    return start * length / resized, (start + wanted) * length / resized
