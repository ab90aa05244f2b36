"""Reading and writing weight files: .caffemodel, binary or HDF5, and single blobs."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from demitasse.protos import wire
from demitasse.protos.hdf5 import FAILURES, is_hdf5, reading_hdf5, writing_hdf5
from demitasse.protos.schema import Message, message_class
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, read_bytes, read_peeked, reading, replacing
from demitasse.support.packages import format_library
from demitasse.support.sizes import shape_text

type Array = NDArray[np.float32]

_TRUE_NAME = "layer name"  # an attribute of an HDF5 group whose path cannot spell it, as with "/conv1" or ""
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}
_NOT_WEIGHTS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`",
    b"<": "it is a web page, not weights; download the file again from its raw link",
    b"PK\x03\x04": "it is a zip archive; unpack the .caffemodel from it",
    b"\x1f\x8b": "it is a gzip archive; unpack the .caffemodel from it",
}


@dataclass(frozen=True)
class StoredBlob:
    values: Array
    legacy: bool = False  # it has four axes whatever its real shape, which is the last of them

    def fits(self, shape: tuple[int, ...]) -> bool:
        return self.values.shape == ((1,) * (4 - len(shape)) + shape if self.legacy else shape)


type StoredLayers = list[tuple[str, dict[int, StoredBlob]]]  # HDF5 skips the blobs that a layer only borrows


def read_weights(path: StrPath) -> StoredLayers:
    """The name and blobs of each layer in the file."""
    with reading(path) as file:
        if is_hdf5(file):
            return _read_hdf5(file, path)
        net = decode(read_peeked(file), "weights.Net", path)
    layers = [*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)]
    if not layers:
        raise Error(f"{path}: it holds no layers; expected a .caffemodel")
    names = [layer.name.decode(errors="replace") for layer in layers]
    return [
        (name, {i: stored_blob(blob, f"{path}: layer {quoted(name)}") for i, blob in enumerate(layer.blobs)})
        for name, layer in zip(names, layers, strict=True)
    ]


def read_blob(path: StrPath) -> Array:
    return stored_blob(decode(read_bytes(path), "weights.Blob", path), str(path)).values


def decode(data: bytes, message_name: str, path: StrPath) -> Message:
    if not data:
        raise Error(f"{path}: the file is empty")
    for start, complaint in _NOT_WEIGHTS.items():
        if data.startswith(start):
            raise Error(f"{path}: {complaint}")
    try:
        return message_class(message_name).FromString(data)
    except DecodeError:
        raise Error(f"{path}: it is cut short ({len(data):,} bytes), damaged or not in Caffe's binary format") from None


def stored_blob(blob: Message, place: str) -> StoredBlob:
    legacy = any(map(blob.HasField, ("num", "channels", "height", "width")))
    shape = (blob.num, blob.channels, blob.height, blob.width) if legacy else tuple(blob.shape.dim)
    if raw := getattr(blob, "raw_data", None):
        if blob.raw_data_type not in _RAW_TYPES:
            raise Error(f"{place}: raw_data_type {blob.raw_data_type} is not double, float or half")
        kind = np.dtype(_RAW_TYPES[blob.raw_data_type])
        values = np.frombuffer(raw, kind, len(raw) // kind.itemsize).astype(np.float32)
    else:
        values = np.array(blob.double_data or blob.data, np.float32)
    if min(shape, default=0) >= 0:
        with suppress(ValueError):  # another number of values, or a shape that no array can have
            return StoredBlob(values.reshape(shape), legacy)
    raise Error(f"{place}: a blob of shape {shape_text(shape)} holds {values.size} values")


def _read_hdf5(stored: BinaryIO, path: StrPath) -> StoredLayers:
    h5py = format_library("h5py")
    layers: StoredLayers = []

    def visit(name: str, node: Any) -> None:
        # A layer name with slashes is a path of groups.
        if isinstance(node, h5py.Group):
            arrays = {int(key): item for key, item in node.items() if isinstance(item, h5py.Dataset)}
            name = json.loads(bytes(node.attrs[_TRUE_NAME])) if _TRUE_NAME in node.attrs else name
            layers.append((name, {i: StoredBlob(np.asarray(item, np.float32)) for i, item in arrays.items()}))

    try:
        with reading_hdf5(stored) as file:
            file["data"].visititems(visit)
    except FAILURES as error:
        raise Error(f"{path}: it is cut short, damaged or not a file of HDF5 weights: {error}") from None
    return layers


def packed_blob(values: Array, diff: Array | None = None) -> wire.Pieces:
    """A serialised BlobProto."""
    blob = "caffe.BlobProto"
    changes = [] if diff is None else wire.floats(blob, "diff", diff)
    return [
        *wire.floats(blob, "data", values),
        *changes,
        message_class(blob)(shape={"dim": values.shape}).SerializeToString(),
    ]


def write_weights(
    path: StrPath, name: str, layers: Iterable[tuple[Message, Sequence[Array]]], diffs: Sequence[Sequence[Array]] = ()
) -> None:
    """Write a .caffemodel from each layer's definition and blobs, and perhaps each layer's diffs."""
    with replacing(path) as file:
        file.write(message_class("caffe.NetParameter")(name=name).SerializeToString())
        for position, (definition, arrays) in enumerate(layers):
            bare = deepcopy(definition)
            bare.ClearField("blobs")
            pieces = [bare.SerializeToString()]
            for index, array in enumerate(arrays):
                blob = packed_blob(array, diffs[position][index] if diffs else None)
                pieces += wire.field("caffe.LayerParameter", "blobs", blob)
            file.writelines(wire.field("caffe.NetParameter", "layer", pieces))


def _is_path(name: str, layers: Container[str]) -> bool:
    """Whether a group can have this layer's name. That of "conv/0" would be the first blob of a layer "conv"."""
    parts = name.split("/")
    is_blob = any(part.isdecimal() and "/".join(parts[:index]) in layers for index, part in enumerate(parts) if index)
    return not (is_blob or "" in parts or "." in parts or "\0" in name or name.startswith(_TRUE_NAME))


def write_hdf5_weights(
    path: StrPath, layers: Mapping[str, Sequence[Array]], diffs: Mapping[str, Sequence[Array]] | None = None
) -> None:
    with replacing(path) as raw, writing_hdf5(raw) as file:
        for group, contents in {"data": layers, **({"diff": diffs} if diffs else {})}.items():
            root = file.create_group(group)
            for number, (name, arrays) in enumerate(contents.items()):
                place = name if _is_path(name, layers) else f"{_TRUE_NAME} {number}"
                for index, array in enumerate(arrays):
                    root[f"{place}/{index}"] = array
                if arrays and place != name:
                    root[place].attrs[_TRUE_NAME] = np.void(json.dumps(name).encode())
