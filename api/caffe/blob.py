"""pycaffe's Blob."""

import math
import operator

from demitasse.caffe.engine import Engine
from demitasse.caffe.memory import Memory
from demitasse.compiler.layers.context import MOST_ELEMENTS
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import shape_text


class Blob:
    def __init__(self, engine: Engine, memory: Memory) -> None:
        self._engine, self._memory = engine, memory

    @property
    def data(self) -> Array:
        """A live view: writing to it, now or later, affects the next forward pass."""
        self._engine.expose(self._memory)
        return self._memory.view()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._engine.shape_of(self._memory)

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

    def reshape(self, *sizes: int) -> None:
        name = quoted(self._memory.name)
        try:
            shape = tuple(map(operator.index, sizes))
        except TypeError:
            raise Error(
                f"blob {name}: reshape takes whole numbers, as in reshape(1, 3, 224, 224), not {sizes}"
            ) from None
        if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
            raise Error(f"blob {name} cannot have shape {shape_text(shape)}")
        if shape != self.shape:
            self._engine.reshape_blob(self._memory, shape)


class ParameterBlob(Blob):
    """Layers that share a parameter may each see it in a shape of their own."""

    def __init__(self, engine: Engine, memory: Memory, shape: tuple[int, ...]) -> None:
        super().__init__(engine, memory)
        self._shape = shape

    @property
    def data(self) -> Array:
        return super().data.reshape(self._shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def reshape(self, *sizes: int) -> None:
        if math.prod(sizes) != self.count:
            name, shape = quoted(self._memory.name), shape_text(self._shape)
            raise Error(f"parameter {name} is {shape} because of its layer's settings; change those in the prototxt")
        self._shape = sizes
