"""OpenCV's view of a layer: its name, type and weights."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from demitasse.net import as_floats
from demitasse.protos.matching import Slots
from demitasse.protos.weights import StoredBlob
from demitasse.runtime.native import Array

_BIAS_IS_OPTIONAL = ("Convolution", "Deconvolution", "InnerProduct")


def as_mat(array: Array) -> Array:
    """An OpenCV 4 matrix has at least two axes."""
    return array if array.ndim > 1 else array.reshape(-1, 1)


class Layer:
    def __init__(self, name: str, type: str, stored: dict[int, StoredBlob], on_change: Callable[[], object]) -> None:
        self.name, self.type = name, type
        self._stored, self._on_change = stored, on_change
        self._assigned = False

    @property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of its weights. Assign a list of arrays to replace them."""
        return tuple(as_mat(blob.values.copy()) for blob in self._stored.values())

    @blobs.setter
    def blobs(self, arrays: Iterable[ArrayLike]) -> None:
        self._stored = {index: StoredBlob(as_floats(self.name, array).copy()) for index, array in enumerate(arrays)}
        self._assigned = True
        self._on_change()

    def _fitted(self, slots: Slots) -> dict[int, StoredBlob]:
        """What a script assigns may have axes of size 1 anywhere, and may leave out a bias, which is then zero."""
        blobs = dict(self._stored)
        if self._assigned and blobs:
            for index, shape in enumerate(slots.shapes):
                if index not in blobs and self.type in _BIAS_IS_OPTIONAL:
                    blobs[index] = StoredBlob(np.zeros(shape, np.float32))
                elif index in blobs and blobs[index].values.squeeze().shape == tuple(n for n in shape if n != 1):
                    blobs[index] = StoredBlob(blobs[index].values.reshape(shape))
        return blobs

    def __repr__(self) -> str:
        return f"<demitasse.dnn.Layer {self.name!r} ({self.type})>"
