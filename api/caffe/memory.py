"""pycaffe's Blob, over plain memory."""

import math
import operator
from collections.abc import Sequence

from demitasse.compiler.layers.context import MOST_ELEMENTS
from demitasse.runtime.memory import Memory
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import shape_text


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
        return self._diff.reshape(self.shape).view()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape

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
