"""The memory behind a blob, and whether a script can still write to it."""

import math
import weakref

import numpy as np

from demitasse.runtime.native import Array, allocate


class _Holder:
    """The base of every view that a script gets. A slice outlives the view it was cut from, but not this."""

    def __init__(self, array: Array) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class Memory:
    def __init__(self, name: str, array: Array) -> None:
        self.name, self.array = name, array
        self.as_last_run: Array | None = None  # its contents at the last pass, if a script may have changed them since
        self._whole = array.reshape(-1)
        self._holders: weakref.WeakSet[_Holder] = weakref.WeakSet()

    @classmethod
    def zeros(cls, name: str, shape: tuple[int, ...]) -> "Memory":
        return cls(name, np.zeros(shape, np.float32))

    def reshape(self, shape: tuple[int, ...]) -> Array:
        """As in Caffe, contents and earlier views survive unless it has to grow."""
        if shape != self.array.shape:
            count = math.prod(shape)
            if count > self._whole.size:
                self._whole = allocate(count, f"blob {self.name}")
                self._whole[:] = 0
                self._holders.clear()
            self.array = self._whole[:count].reshape(shape)
        return self.array

    def view(self) -> Array:
        holder = _Holder(self.array)
        self._holders.add(holder)
        return np.asarray(holder)

    @property
    def is_viewed(self) -> bool:
        return bool(self._holders)

    def remember(self) -> None:
        self.as_last_run = self.array.copy()

    @property
    def has_changed(self) -> bool:
        before = self.as_last_run
        return before is None or not np.array_equal(before.view(np.int32), self.array.view(np.int32))
