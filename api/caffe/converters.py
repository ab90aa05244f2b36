"""Between NumPy arrays and the BlobProto and Datum messages."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe.proto import caffe_pb2
from demitasse.caffe.refusals import BadValue
from demitasse.protos import wire
from demitasse.protos.schema import Message
from demitasse.support.sizes import shape_text

_LEGACY_AXES = ("num", "channels", "height", "width")


def _append_floats(message: Message, field: str, values: ArrayLike) -> None:
    """Through the wire format, where packed floats are plain bytes; `extend` would convert them one at a time."""
    message.MergeFromString(b"".join(wire.floats(message.DESCRIPTOR.full_name, field, values)))


def _shaped(values: NDArray[Any], shape: tuple[int, ...], what: str) -> NDArray[Any]:
    if values.size != math.prod(shape) or min(shape, default=0) < 0:
        raise BadValue(f"a {what} of shape {shape_text(shape)} holds {values.size} values")
    return values.reshape(shape)


def blobproto_to_array(blob: Message, return_diff: bool = False) -> NDArray[np.float64]:
    """The blob's data or diff. An old blob, such as a mean file, has four axes."""
    legacy = any(map(blob.HasField, _LEGACY_AXES))
    shape = tuple(getattr(blob, axis) for axis in _LEGACY_AXES) if legacy else tuple(blob.shape.dim)
    values = (blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data)
    return _shaped(np.array(values, np.float64), shape, "blob")


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> Message:
    blob = caffe_pb2.BlobProto(shape={"dim": np.shape(arr)})
    _append_floats(blob, "data", arr)
    if diff is not None:
        _append_floats(blob, "diff", diff)
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[NDArray[np.float64]]:
    try:
        return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(str).blobs]
    except DecodeError:
        raise BadValue(f"these {len(str):,} bytes are cut short, damaged or not a BlobProtoVector") from None


def array_to_datum(arr: NDArray[Any], label: int | None = None) -> Message:
    """A record from a channels x height x width array: bytes if it is uint8, and otherwise floats."""
    if arr.ndim != 3:
        raise BadValue(f"a Datum is channels x height x width, but the array is {shape_text(arr.shape)}")
    datum = caffe_pb2.Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2], label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        _append_floats(datum, "float_data", arr)
    return datum


def datum_to_array(datum: Message) -> NDArray[Any]:
    """uint8 if the record holds bytes, and otherwise float64."""
    if datum.encoded:
        raise BadValue("this Datum holds a compressed image; read it with load_image(io.BytesIO(datum.data))")
    pixels = datum.data
    values = np.frombuffer(pixels, np.uint8).copy() if pixels else np.array(datum.float_data, np.float64)
    return _shaped(values, (datum.channels, datum.height, datum.width), "Datum")
