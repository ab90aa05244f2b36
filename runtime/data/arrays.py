"""The layers that read no files: MemoryData and DummyData."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from demitasse.protos.schema import Message
from demitasse.runtime.data.source import Batch, LoadedSource, Loader, Position, Shape, required
from demitasse.runtime.native import Array
from demitasse.support.errors import Error
from demitasse.support.sizes import shape_text


class _MemoryLoader(Loader):
    """It takes no shard: the arrays that a rank gives it are that rank's own."""

    def __init__(self, settings: Message) -> None:
        shape = tuple(required(settings, field) for field in ("batch_size", "channels", "height", "width"))
        self.shapes, self.start = [shape, (shape[0], 1, 1, 1)], Position(0)
        self.arrays: list[Array] = []

    def load(self, position: Position, spare: list[Array]) -> Batch:
        if not self.arrays:
            raise Error("it has no data yet; call set_input_arrays first")
        size = self.shapes[0][0]
        first = position.item // size * size % len(self.arrays[0])
        # Copies, so that a layer which works in place cannot change the caller's arrays.
        tops = spare or [np.empty(shape, np.float32) for shape in self.shapes]
        for top, array in zip(tops, self.arrays, strict=True):
            top[...] = array[first : first + size].reshape(top.shape)
        return Batch(tops, lambda: [f"row {row}" for row in range(first, first + size)], Position(0, first + size))


class MemorySource(LoadedSource):
    def __init__(self, proto: Message, place: str) -> None:
        self._memory = _MemoryLoader(proto.memory_data_param)
        super().__init__(self._memory, place)

    def reset(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Start on these arrays. They are kept, so what is written to them later shows in later batches."""
        data, labels = np.asarray(data), np.asarray(labels)
        size, *item = self.shapes[0]
        if data.dtype.kind not in "biuf" or labels.dtype.kind not in "biuf":
            raise Error(f"{self._place}: data and labels must be numbers, not {data.dtype} and {labels.dtype}")
        if list(data.shape[1:]) != item:
            raise Error(f"{self._place}: the data is {shape_text(data.shape)} but must be Nx{shape_text(item)}")
        if labels.shape[:1] != data.shape[:1] or labels.size != len(data):
            raise Error(
                f"{self._place}: the labels are {shape_text(labels.shape)}, not one for each of {len(data)} rows"
            )
        if not len(data) or len(data) % size:
            raise Error(f"{self._place}: the data has {len(data)} rows, which is not a multiple of batch_size {size}")
        self._memory.arrays = [data, labels]
        self._last = Batch(self._last.tops, list, self._memory.start)


class DummyLoader(Loader):
    """Each top is a function that draws it anew, or an array: as in Caffe, what is written to a constant top stays."""

    def __init__(
        self, shapes: list[Shape], tops: Sequence[Array | Callable[[Generator], Array]], seed: int, stream: int
    ) -> None:
        self.shapes, self.start = shapes, Position(seed)
        self._tops, self._stream = tops, stream
        self._is_random = any(map(callable, tops))

    def load(self, position: Position, spare: list[Array]) -> Batch:
        own, following = self.shard.split(position, 1)
        if self._is_random:
            random = np.random.default_rng([own.seed, self._stream, own.item])
        tops = [top(random) if callable(top) else top for top in self._tops]
        return Batch(tops, self._keys, following)

    def _keys(self) -> list[str]:
        return [f"item {index}" for index in range((*self.shapes[0], 1)[0])]
