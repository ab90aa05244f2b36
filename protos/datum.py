"""Datums, the records of Caffe's databases."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from demitasse.protos.schema import Message, message_class
from demitasse.support.errors import Error
from demitasse.support.sizes import shape_text

# Each of float_data's values follows its own tag. Laying them out as an array spares converting them one by one.
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_FLOAT_TAG = 6 << 3 | 5


def encode_datum(array: NDArray[Any], label: int | None = None) -> bytes:
    """The record for channels x height x width values, as bytes if they are uint8. Missing last axes have size 1."""
    if array.ndim > 3:
        raise Error(f"a Datum has at most three axes, but this array is {shape_text(array.shape)}")
    channels, height, width = (*array.shape, 1, 1, 1)[:3]
    pixels = array.tobytes() if array.dtype == np.uint8 else None
    record = _serialize(label, channels=channels, height=height, width=width, data=pixels)
    if pixels is not None:
        return record
    floats = np.empty(array.size, _TAGGED_FLOAT)
    floats["tag"], floats["value"] = _FLOAT_TAG, array.reshape(-1)
    return record + floats.tobytes()


def encode_file_datum(image_file: bytes, label: int) -> bytes:
    """The record that holds a compressed image."""
    return _serialize(label, data=image_file, encoded=True)


def _serialize(label: int | None, **fields: Any) -> bytes:
    try:
        return bytes(message_class("caffe.Datum")(label=label, **fields).SerializeToString())
    except (TypeError, ValueError):
        raise Error(f"the label {label} is not a whole number of 32 bits") from None


def parse_datum(record: bytes | memoryview) -> Message:
    try:
        return message_class("caffe.Datum").FromString(bytes(record))
    except DecodeError:
        raise Error(f"it is damaged or not a Datum ({len(record):,} bytes)") from None


def datum_values(datum: Message) -> NDArray[Any]:
    """The channels x height x width values of a Datum that is not encoded: uint8 or float32."""
    shape, pixels = (datum.channels, datum.height, datum.width), datum.data
    values = np.frombuffer(pixels, np.uint8) if pixels else np.array(datum.float_data, np.float32)
    if min(shape) < 1 or values.size != math.prod(shape):
        raise Error(f"it is damaged or not a Datum: its shape is {shape_text(shape)} but it holds {values.size} values")
    return values.reshape(shape)
