"""The compiled functions of templates/c/data.j2."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from demitasse.runtime.native import ffi, load_function

Pixels = NDArray[np.uint8]  # channels x height x width, with any strides

_TRANSFORM = """long long (*)(void *, void *, float, unsigned long long, unsigned long long, long long, long long,
                              char **, long long *, void *, void *)"""
_RESIZE = (
    "void (*)(uintptr_t, long long, long long, long long, long long, void *, long long, void *, long long, void *)"
)


class Kernels:
    def __init__(self, library: bytes) -> None:
        self.transform = load_function(library, "transform", _TRANSFORM)
        self._resize = load_function(library, "resize", _RESIZE)

    def resize(self, image: Pixels, height: int, width: int) -> Pixels:
        """As OpenCV does by default: bilinear, with no smoothing beforehand."""
        if image.shape[1:] == (height, width):
            return image
        resized = np.empty((len(image), height, width), np.uint8)
        rows, columns, out = map(
            ffi.from_buffer, (_taps(image.shape[1], height, False), _taps(image.shape[2], width, True), resized)
        )
        self._resize(image.ctypes.data, len(image), *image.strides, rows, height, columns, width, out)
        return resized


@lru_cache(1024)
def _taps(old: int, new: int, columns: bool) -> NDArray[np.int32]:
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    if columns:  # beyond the first and last rows, OpenCV blends a row with itself, which rounds differently
        centres = centres.clip(0, old - 1)
    before = np.floor(centres)
    share = centres - before
    taps = [before.clip(0, old - 1), (before + 1).clip(0, old - 1), (1 - share) * 2048, share * 2048]
    return np.ascontiguousarray(np.rint(taps).T, np.int32)
