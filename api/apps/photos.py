"""Finding and opening pictures, as cameras and people save them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from demitasse.support.errors import Error
from demitasse.support.files import StrPath, reading

# Not all that Pillow knows: it hands some formats to other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000"]
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
}
with suppress(ImportError):
    from PIL import AvifImagePlugin  # noqa: F401

    _FORMATS.append("AVIF")
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")


def find_photos(paths: Iterable[StrPath]) -> Iterator[str]:
    """Each file, and the pictures at any depth of each folder in order of name. Hidden ones are passed over."""
    for path in (os.fspath(path) for path in paths):
        if os.path.isdir(path):
            yield from _walk(path, ())
        else:
            yield path


def _walk(folder: str, parents: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in parents:  # a link back up
        return
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        yield folder  # to be reported like any other file that cannot be read
        return
    for path in (os.path.join(folder, name) for name in names):
        if os.path.isdir(path):
            yield from _walk(path, (*parents, real))
        elif os.path.splitext(path)[1].lower() in _SUFFIXES:
            yield path


def read_photo(path: StrPath, side: int | None = None) -> Image.Image:
    with reading(path) as file:
        return decode_photo(file, str(path), side)


def decode_photo(file: BinaryIO, name: str, side: int | None = None, most_pixels: int | None = None) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent.

    side: the most pixels that the caller needs along either axis. A much larger JPEG is decoded at a smaller scale.
    """
    try:
        image: Image.Image = Image.open(file, formats=_FORMATS)
        if most_pixels and image.width * image.height > most_pixels:
            raise Error(f"{name}: it has {image.width}x{image.height} pixels, but the limit is {most_pixels:,}")
        if side:
            image.draft(None, (2 * side, 2 * side))
        image.load()
        with suppress(Exception):  # damaged EXIF spoils no pixels, and its parser raises many kinds
            ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image)
    except Error:
        raise
    except UnidentifiedImageError:
        is_heic = name.lower().endswith((".heic", ".heif")) and "HEIF" not in _FORMATS
        reason = "HEIC needs pillow-heif, from the `demo` extra" if is_heic else "it is not a picture in a known format"
        raise Error(f"{name}: {reason}") from None
    except Exception as error:  # decoders raise many kinds
        raise Error(f"{name}: the picture cannot be decoded: {error}") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, white) * np.float32(255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
