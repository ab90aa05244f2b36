"""Resizing one axis of an array, as a banded matrix that both smooths and interpolates."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.float32]

ORDERS = (0, 1, 3)  # nearest, linear, cubic
_BAND = 16  # outputs per matrix product: enough for BLAS to be quick, few enough to skip most zeros


def _taps(positions: NDArray[Any], order: int, photo: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each position, the samples that it is interpolated from and their weights."""
    first = np.floor(positions + (0.5 if order == 0 else -(order // 2))).astype(int)
    samples = first[:, None] + np.arange(order + 1)
    d = np.abs(samples - positions[:, None])
    if order < 3:
        return samples, 1 - d * order
    if photo:  # Catmull-Rom
        return samples, np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    return samples, np.where(d < 1, (d / 2 - 1) * d * d + 2 / 3, (2 - d) ** 3 / 6)  # B-spline


def _prefilter(step: float, order: int, photo: bool) -> NDArray[Any]:
    """The symmetric filter that the samples go through before they are interpolated."""
    sigma, kernel = (step - 1) / 2, np.ones(1)
    if photo and (radius := int(4 * sigma + 0.5)) > 0:
        kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    elif order == 3 and not photo:  # it makes the B-spline pass through the samples; 13 away it is below rounding
        kernel = (np.sqrt(3) - 2) ** np.abs(np.arange(-13, 14))
    return np.asarray(kernel / kernel.sum())


def _mirrored(samples: NDArray[Any], size: int) -> NDArray[Any]:
    period = max(2 * size - 2, 1)
    return np.asarray(np.minimum(samples % period, -samples % period))


@lru_cache(maxsize=64)
def _bands(old: int, new: int, order: int, photo: bool) -> list[tuple[int, Pixels]]:
    """For each run of outputs, the first input that it reads and its weights."""
    step = old / new
    positions = (np.arange(new) + 0.5) * step - 0.5 if photo else np.linspace(0, old - 1, new)
    samples, weights = _taps(positions, order, photo)
    kernel = _prefilter(step, order, photo)
    samples = _mirrored(samples[:, :, None] + np.arange(len(kernel)) - len(kernel) // 2, old).reshape(new, -1)
    weights = (weights[:, :, None] * kernel).reshape(new, -1)
    bands = []
    for start in range(0, new, _BAND):
        read = samples[start : start + _BAND]
        matrix = np.zeros((len(read), np.ptp(read) + 1), np.float32)
        np.add.at(matrix, (np.arange(len(read))[:, None], read - read.min()), weights[start : start + _BAND])
        bands.append((int(read.min()), matrix))
    return bands


def resample_rows(array: Pixels, size: int, order: int, photo: bool) -> Pixels:
    """Resize axis 0.

    A `photo` is treated as by scikit-image: its outer edges stay put, and it is blurred before it shrinks.
    Otherwise, as by SciPy's zoom, the centres of the first and last samples stay put.
    """
    rows = array.reshape(len(array), -1)
    result = np.empty((size, rows.shape[1]), np.float32)
    for index, (first, matrix) in enumerate(_bands(len(array), size, order, photo)):
        np.matmul(matrix, rows[first : first + matrix.shape[1]], out=result[index * _BAND : (index + 1) * _BAND])
    return result.reshape(size, *array.shape[1:])
