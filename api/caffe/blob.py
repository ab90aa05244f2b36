"""The blobs that a script sees. Each tells the engine before it is read or written."""

import math

from demitasse.caffe.engine import Engine
from demitasse.caffe.memory import Blob, checked_shape
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import shape_text


class NetBlob(Blob):
    def __init__(self, engine: Engine, name: str) -> None:
        super().__init__(engine.store.blobs[name], engine.store.diffs[name])
        self._engine = engine

    @property
    def data(self) -> Array:
        """A live view: writing to it, now or later, affects the next forward pass."""
        self._engine.expose(self._memory)
        return self._memory.view()

    @property
    def diff(self) -> Array:
        self._engine.catch_up_diffs()
        return super().diff

    @property
    def shape(self) -> tuple[int, ...]:
        return self._engine.shape_of(self._memory)

    def reshape(self, *sizes: int) -> None:
        if (shape := checked_shape(self._memory.name, sizes)) != self.shape:
            self._engine.expose(self._memory)
            self._memory.reshape(shape)


class ParameterBlob(Blob):
    """Layers that share a parameter may each see it in a shape of their own."""

    def __init__(self, engine: Engine, key: str, shape: tuple[int, ...]) -> None:
        self._engine, self._key, self._shape = engine, key, shape

    @property
    def data(self) -> Array:
        return self._engine.expose_parameter(self._key).view().reshape(self._shape)

    @property
    def diff(self) -> Array:
        return self._engine.parameter_diff(self._key).view().reshape(self._shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def reshape(self, *sizes: int) -> None:
        if math.prod(checked_shape(self._key, sizes)) != self.count:
            name, shape = quoted(self._key), shape_text(self._shape)
            raise Error(f"parameter {name} is {shape} because of its layer's settings; change those in the prototxt")
        self._shape = sizes
