"""A layer's transform_param: from records to a batch of floats."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.protos.datum import datum_values, encode_datum, parse_datum
from demitasse.protos.schema import Message
from demitasse.protos.weights import read_blob
from demitasse.runtime.data.images import decode_image
from demitasse.runtime.data.kernels import Kernels
from demitasse.runtime.data.source import Position, Shape
from demitasse.runtime.native import Array, allocate, ffi
from demitasse.support.errors import Error
from demitasse.support.sizes import shape_text

Record = bytes | memoryview


def record_values(record: Record, color: bool | None = None) -> tuple[NDArray[Any], int]:
    """The channels x height x width values of any kind of Datum, and its label."""
    datum = parse_datum(record)
    return decode_image(datum.data, color) if datum.encoded else datum_values(datum), datum.label


def read_mean(settings: Message) -> Array:
    """An image, or a list of one value or of one for each channel."""
    if not settings.HasField("mean_file"):
        return np.array(settings.mean_value or [0], np.float32)
    if settings.mean_value:
        raise Error("it has both a mean_file and a mean_value; keep one")
    mean = read_blob(settings.mean_file)
    if mean.ndim > 4 or not mean.size:
        raise Error(f"{settings.mean_file}: a blob of shape {shape_text(mean.shape)} is not a mean image")
    # Caffe reads three axes as num, channels and height, and then refuses any picture; they can only mean one image.
    return mean if mean.ndim == 3 else mean.reshape((*mean.shape, 1, 1, 1, 1)[:4])[0]


class Transform:
    def __init__(
        self, kernels: Kernels, settings: Message, training: bool, stream: int, mean: Array | None = None
    ) -> None:
        if settings.force_color and settings.force_gray:
            raise Error("it has both force_color and force_gray; keep one")
        self.color: bool | None = settings.force_color if settings.force_color or settings.force_gray else None
        self._mean = np.ascontiguousarray(read_mean(settings) if mean is None else mean)
        self._mean_file, self._crop, self._mirror = settings.mean_file, settings.crop_size, settings.mirror
        self._kernel, self._training, self._stream = kernels.transform, training, stream << 32
        self._shape: Shape = ()  # of an item in the latest batch
        self._constants = (ffi.from_buffer(self._mean), settings.scale)

    def item_shape(self, shape: Shape) -> Shape:
        """What a record of this shape becomes."""
        if self._mean.ndim > 1 and shape != self._mean.shape:
            raise Error(
                f"it is {shape_text(shape)}, but the mean in {self._mean_file} is {shape_text(self._mean.shape)}"
            )
        if self._mean.ndim == 1 and len(self._mean) not in (1, shape[0]):
            raise Error(f"it is {shape_text(shape)}, which takes 1 mean_value or {shape[0]}, not {len(self._mean)}")
        if self._crop > min(shape[1:]):
            raise Error(f"it is {shape_text(shape)}, too small for crop_size {self._crop}")
        return (shape[0], self._crop, self._crop) if self._crop else shape

    def apply(
        self, records: Sequence[Record], position: Position, spare: list[Array], name: Callable[[int], str]
    ) -> list[Array]:
        """The data and the labels. The first record decides the shape, which is nearly always the last batch's."""
        tops = self._tops(len(records), spare) if self._shape else []
        done = self._run(records, position, 0, tops) if tops else 0
        for index in range(done, len(records)):
            if index and self._run(records[index : index + 1], position, index, tops):
                continue
            try:
                values, label = record_values(records[index], self.color)
                shape = self.item_shape(values.shape)
                if not index:
                    self._reshape(shape)
                    tops = self._tops(len(records), tops or spare)
                elif shape != self._shape:
                    first = f"has {self._shape[0]} channels" if self._crop else f"is {shape_text(self._shape)}"
                    raise Error(f"it is {shape_text(values.shape)}, but the first of its batch {first}")
            except Error as error:
                raise Error(f"{name(index)}: {error}") from None
            accepted = self._run([encode_datum(values, label)], position, index, tops)
            assert accepted
        return tops

    def _reshape(self, shape: Shape) -> None:
        means = (1, *self._mean.shape[1:]) if self._mean.ndim > 1 else (len(self._mean), 0, 0)
        self._settings = ffi.new("long long[]", [*shape, self._crop, self._training, self._mirror, *means])
        self._shape = shape

    def _tops(self, count: int, spare: list[Array]) -> list[Array]:
        shape = (count, *self._shape)
        data = spare[0] if spare and spare[0].shape == shape else allocate(math.prod(shape), "a batch").reshape(shape)
        return [data, spare[1] if len(spare) > 1 else allocate(count, "a batch")]

    def _run(self, records: Sequence[Record], position: Position, first: int, tops: list[Array]) -> int:
        done: int = self._kernel(
            self._settings,
            *self._constants,
            position.seed ^ self._stream,
            position.item,
            first,
            len(records),
            list(map(ffi.from_buffer, records)),
            list(map(len, records)),
            *map(ffi.from_buffer, tops),
        )
        return done
