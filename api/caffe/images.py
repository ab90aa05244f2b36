"""Loading, resizing and cropping images that are float32 arrays of height x width x channels."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe.refusals import BadFile, BadValue
from demitasse.caffe.resampling import ORDERS, Pixels, resample_rows
from demitasse.support.files import StrPath
from demitasse.support.sizes import shape_text

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)
_GREY_WHITES = {"L": 255, "I": 65535, "I;16": 65535, "I;16B": 65535, "I;16L": 65535, "F": 1}


def load_image(filename: StrPath | BinaryIO, color: bool = True) -> Pixels:
    """From 0 to 1, without alpha: RGB, or one channel of grey if not `color`. As in pycaffe, EXIF does not turn it."""
    from PIL import Image

    try:
        with Image.open(filename) as image:
            white = _GREY_WHITES.get(image.mode)
            pixels = np.asarray(image if white else image.convert("RGBA" if image.mode == "P" else "RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadFile(f"{filename}: cannot read it as an image: {getattr(error, 'strerror', None) or error}") from None
    values: Pixels = np.divide(np.atleast_3d(pixels)[:, :, :3], white or 255, dtype=np.float32)
    if white:
        return values.repeat(3, axis=2) if color else values
    return values if color else values @ _LUMINANCE[:, None]


def resize_image(im: ArrayLike, new_dims: Iterable[int], interp_order: int = 1) -> Pixels:
    """To (height, width). `interp_order` is 0 for nearest, 1 for linear or 3 for cubic."""
    image, size = np.asarray(im, np.float32), tuple(map(int, new_dims))
    if image.ndim not in (2, 3) or not image.size or len(size) != 2 or min(size) < 1:
        raise BadValue(
            f"cannot resize {shape_text(image.shape)} to {shape_text(size)}: "
            "give height x width x channels and a new (height, width), none of them 0"
        )
    if interp_order not in ORDERS:
        raise BadValue(f"interp_order is {interp_order!r} but must be 0 (nearest), 1 (linear) or 3 (cubic)")
    if image.shape[:2] == size:
        return image.copy()
    photo = image.shape[2:] in ((), (1,), (3,))  # pycaffe resizes other depths with another library
    resized = image
    for length in size:
        resized = np.ascontiguousarray(resample_rows(resized, length, interp_order, photo).swapaxes(0, 1))
    return resized.clip(image.min(), image.max()) if interp_order == 3 and photo else resized


def _margins(image: NDArray[Any], height: int, width: int) -> tuple[int, int]:
    if image.ndim != 3 or height > image.shape[0] or width > image.shape[1]:
        raise BadValue(f"cannot crop {height}x{width} from {shape_text(image.shape)} (height x width x channels)")
    return image.shape[0] - height, image.shape[1] - width


def centre_crop(image: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    down, across = _margins(image, height, width)
    return image[down // 2 :, across // 2 :][:height, :width]


def ten_crops(image: NDArray[Any], height: int, width: int) -> list[NDArray[Any]]:
    """Views of its four corners and its centre, then those five mirrored."""
    down, across = _margins(image, height, width)
    five = [image[y : y + height, x : x + width] for y in (0, down) for x in (0, across)]
    five.append(centre_crop(image, height, width))
    return five + [crop[:, ::-1] for crop in five]


def oversample(images: Iterable[NDArray[Any]], crop_dims: Iterable[int]) -> Pixels:
    """The ten crops of each image."""
    height, width = map(int, crop_dims)
    return np.array([crop for image in images for crop in ten_crops(image, height, width)], np.float32)
