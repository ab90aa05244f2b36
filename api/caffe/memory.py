"""The memory behind a blob, and whether a script can still write to it."""

import math
import operator
import weakref
from collections.abc import Sequence

import numpy as np

from demitasse.compiler.layers.context import MOST_ELEMENTS
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import shape_text


class _Holder:
    """The base of every view that a script gets. A slice outlives the view it was cut from, but not this."""

    def __init__(self, array: Array) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class Memory:
    def __init__(self, name: str, array: Array | None = None, fill: float = 0) -> None:
        self.name, self._fill = name, fill
        self._holders: weakref.WeakSet[_Holder] = weakref.WeakSet()
        self.adopt(np.zeros(0, np.float32) if array is None else array)

    def adopt(self, array: Array) -> None:
        self.array, self._whole = array, array.reshape(-1)
        if self._holders:
            self._holders.clear()

    def reshape(self, shape: tuple[int, ...]) -> Array:
        """As in Caffe, contents and earlier views survive unless it has to grow."""
        if shape != self.array.shape:
            count = math.prod(shape)
            if count > self._whole.size:
                # Zeros take no memory until they are written, and most blobs never are.
                self.adopt(np.full(count, self._fill, np.float32) if self._fill else np.zeros(count, np.float32))
            self.array = self._whole[:count].reshape(shape)
        return self.array

    def view(self) -> Array:
        holder = _Holder(self.array)
        self._holders.add(holder)
        return np.asarray(holder)

    @property
    def is_viewed(self) -> bool:
        return bool(self._holders)


def checked_shape(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        raise Error(f"blob {quoted(name)}: reshape takes whole numbers, as in (1, 3, 224, 224), not {sizes}") from None
    if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
        raise Error(f"blob {quoted(name)} cannot have shape {shape_text(shape)}")
    return shape


class Blob:
    """pycaffe's Blob over plain memory, as a Python layer gets it. A script gets a subclass that tells the engine."""

    def __init__(self, memory: Memory, diff: Memory) -> None:
        self._memory, self._diff = memory, diff

    @property
    def data(self) -> Array:
        return self._memory.view()

    @property
    def diff(self) -> Array:
        return self._diff.reshape(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.array.shape

    def reshape(self, *sizes: int) -> None:
        self._memory.reshape(checked_shape(self._memory.name, sizes))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise Error(f"a blob of shape {shape_text(self.shape)} has no num, channels, height or width; use shape")
        return (*self.shape, 1, 1, 1, 1)[axis]

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))
