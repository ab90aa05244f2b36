"""The memory behind a blob or a parameter. It is copied to or from a GPU only when that side is out of date."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from demitasse.runtime.native import Array
from demitasse.support.errors import quoted

if TYPE_CHECKING:
    from demitasse.runtime.gpu import Block, Gpu


class _Holder:
    """The base of every view that a script gets. A slice outlives the view it was cut from, but not this."""

    def __init__(self, array: Array) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


@dataclass
class _Mirror:
    gpu: Gpu
    block: Block
    floats: int
    is_current: bool = False  # it has the values
    is_newer: bool = False  # and the host has not


@dataclass
class _Expected:
    """A second block, which takes the next batch while kernels read the first."""

    block: Block
    mark: object  # after which the block is free, or once it has an array, filled
    array: Array | None = None


class Memory:
    def __init__(self, name: str, array: Array | None = None, fill: float = 0) -> None:
        self.name, self._fill = name, fill
        self._holders: weakref.WeakSet[_Holder] = weakref.WeakSet()
        self._mirror: _Mirror | None = None
        self._expected: _Expected | None = None
        self.adopt(np.zeros(0, np.float32) if array is None else array)

    def adopt(self, array: Array) -> None:
        self._array, self._whole, self.shape = array, array.reshape(-1), array.shape
        if self._holders:
            self._holders.clear()
        if mirror := self._mirror:
            mirror.is_current = mirror.is_newer = False
            if (expected := self._expected) and expected.array is not None:
                mirror.gpu.wait_for(expected.mark)
                self._expected = _Expected(mirror.block, mirror.gpu.mark())
                mirror.block, mirror.is_current = expected.block, expected.array is array

    def reshape(self, shape: tuple[int, ...]) -> Memory:
        """As in Caffe, contents and earlier views survive unless it has to grow."""
        if shape != self.shape:
            count = math.prod(shape)
            if count > self._whole.size:
                # Zeros take no memory until they are written, and most blobs never are.
                self.adopt(np.full(count, self._fill, np.float32) if self._fill else np.zeros(count, np.float32))
            elif self._mirror and count > self._array.size:
                self._fetch().is_current = False
            self._array, self.shape = self._whole[:count].reshape(shape), shape
        return self

    # On the host

    def _fetch(self) -> _Mirror:
        mirror = self._mirror
        assert mirror
        if mirror.is_newer:
            mirror.gpu.read(mirror.block.ptr, self._array)
            mirror.is_newer = False
        return mirror

    def read(self) -> Array:
        """The values, which the caller will not change."""
        if self._mirror:
            self._fetch()
        return self._array

    @property
    def array(self) -> Array:
        """The values, to read or change before the next program runs."""
        if self._mirror:
            self._fetch().is_current = False
        return self._array

    def view(self) -> Array:
        """The values, to read or change at any time."""
        holder = _Holder(self.array)
        self._holders.add(holder)
        return np.asarray(holder)

    @property
    def is_viewed(self) -> bool:
        return bool(self._holders)

    # On a GPU

    def on_gpu(self, gpu: Gpu, filled: bool = True) -> int:
        """Its address there. Unless it is to be `filled`, the values are left behind."""
        mirror = self._mirror
        if mirror is None or mirror.gpu is not gpu or mirror.floats < self._array.size:
            self.read()
            self._mirror = self._expected = None
            block = gpu.allocate(self._whole.size, quoted(self.name))
            mirror = self._mirror = _Mirror(gpu, block, self._whole.size)
        if filled and (not mirror.is_current or self._holders):
            gpu.write(mirror.block.ptr, self._array)
            mirror.is_current = True
        return mirror.block.ptr

    def changed_on_gpu(self) -> None:
        assert self._mirror
        self._mirror.is_current = self._mirror.is_newer = True
        if self._holders:
            self._fetch()

    def expect(self, array: Array) -> None:
        """This will be adopted next, unchanged, so it can travel to the GPU while that is busy."""
        mirror = self._mirror
        if mirror and array.size <= mirror.floats:
            expected = self._expected or _Expected(mirror.gpu.allocate(mirror.floats, "a batch"), mirror.gpu.mark())
            mark = mirror.gpu.write_aside(expected.block, array, expected.mark)
            self._expected = _Expected(expected.block, mark, array)

    # Wherever the values are

    def assign(self, other: Memory) -> None:
        if (source := other._mirror) and source.is_newer:
            source.gpu.copy(self.on_gpu(source.gpu, filled=False), source.block.ptr, self._array.size)
            self.changed_on_gpu()
        else:
            self.array[...] = other._array

    def copy(self) -> Memory:
        copied = Memory(self.name, np.empty(self.shape, np.float32))
        copied.assign(self)
        return copied

    def clear(self) -> None:
        if mirror := self._mirror:
            mirror.gpu.clear(self.on_gpu(mirror.gpu, filled=False), self._array.size)
            self.changed_on_gpu()
        else:
            self._array[...] = 0


class NamedArrays(MutableMapping[str, Array]):
    """Memories by name. Looking one up gives its array on the host."""

    def __init__(self, arrays: Mapping[str, Array | Memory] | None = None) -> None:
        self.memories = {
            name: each if isinstance(each, Memory) else Memory(name, each) for name, each in (arrays or {}).items()
        }

    def sized(self, name: str, shape: tuple[int, ...]) -> Memory:
        """What is missing, or was made for another size, starts as zeros."""
        memory = self.memories.get(name)
        if memory is None or (memory.shape != shape and math.prod(memory.shape) != math.prod(shape)):
            memory = self.memories[name] = Memory(name, np.zeros(shape, np.float32))
        return memory

    def __getitem__(self, name: str) -> Array:
        return self.memories[name].array

    def __setitem__(self, name: str, array: Array) -> None:
        self.memories[name] = Memory(name, array)

    def __delitem__(self, name: str) -> None:
        del self.memories[name]

    def __contains__(self, name: object) -> bool:
        return name in self.memories

    def __iter__(self) -> Iterator[str]:
        return iter(self.memories)

    def __len__(self) -> int:
        return len(self.memories)
