"""Image files, read by Pillow into the pixels that OpenCV gives Caffe."""

import io
from typing import Any

import numpy as np

from demitasse.runtime.data.kernels import Pixels
from demitasse.runtime.data.source import naming
from demitasse.support.errors import Error, quoted, suggestion
from demitasse.support.files import read_bytes

# The formats that OpenCV reads. Pillow knows more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "JPEG2000", "SUN")
_ENCODINGS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("jpg", "jpeg", "jpe"), ("JPEG", {"quality": 95})),
    **dict.fromkeys(("ppm", "pgm", "pnm"), ("PPM", {})),
    **dict.fromkeys(("tif", "tiff"), ("TIFF", {"compression": "tiff_lzw"})),
    "png": ("PNG", {"compress_level": 1}),
    "bmp": ("BMP", {}),
    "webp": ("WEBP", {"lossless": True}),
}
_ORIENTATION = 0x112


def read_image(path: str, color: bool) -> Pixels:
    contents = read_bytes(path)
    with naming(path):
        return decode_image(contents, color)


def decode_image(contents: bytes, color: bool | None) -> Pixels:
    """BGR or grey, upright. If `color` is None, the image as it is stored: grey, BGR or BGRA, and never turned."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(contents), formats=_FORMATS)
        kind = "JPEG" if image.format == "MPO" else image.format
        if color is False:
            image.draft("L", None)  # a JPEG's own luminance
        image.load()
        if color is not None and kind == "JPEG" and image.getexif().get(_ORIENTATION, 1) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image, color, kind)
    except UnidentifiedImageError:
        raise Error(f"it is not an image in a known format ({len(contents):,} bytes)") from None
    except Exception as error:  # decoders raise many kinds
        raise Error(f"the image cannot be decoded: {error}") from None


def _pixels(image: Any, color: bool | None, kind: str | None) -> Pixels:
    if image.mode in ("1", "L") or image.mode.startswith("I"):
        deep = image.mode.startswith("I")
        grey = (np.asarray(image) >> 8).astype(np.uint8) if deep else np.asarray(image.convert("L"))
        return np.broadcast_to(grey, (3 if color else 1, *grey.shape))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    bands = "BGRA" if color is None and mode == "RGBA" else "BGR"
    data = b"".join(image.tobytes("raw", band) for band in bands)
    planes: Pixels = np.frombuffer(data, np.uint8).reshape(-1, image.height, image.width)
    if color is not False:
        return planes
    blue, green, red = planes.astype(np.int32)
    if kind == "PNG":  # libpng truncates, where OpenCV's own decoders round
        grey = (3737 * blue + 19234 * green + 9797 * red) >> 15
    else:
        grey = (1868 * blue + 9617 * green + 4899 * red + 8192) >> 14
    return np.asarray(grey, np.uint8)[None]


def encoding_named(extension: str) -> str:
    """The format that a file name's extension stands for."""
    if extension.lower() not in _ENCODINGS:
        hint = suggestion(extension, _ENCODINGS) or f"; choose from {', '.join(_ENCODINGS)}"
        raise Error(f"images cannot be encoded as {quoted(extension)}{hint}")
    return _ENCODINGS[extension.lower()][0]


def encode_image(pixels: Pixels, extension: str) -> bytes:
    """A file of a grey or BGR image, with OpenCV's default quality."""
    from PIL import Image

    file = io.BytesIO()
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels[::-1].transpose(1, 2, 0))
    image.save(file, encoding_named(extension), **_ENCODINGS[extension.lower()][1])
    return file.getvalue()
