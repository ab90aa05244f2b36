"""The files that MNIST, its look-alikes and CIFAR are published as."""

import gzip
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database
from demitasse.support.errors import Error
from demitasse.support.files import read_bytes
from demitasse.support.sizes import shape_text

Dataset = tuple[NDArray[Any], NDArray[Any]]  # items and their labels

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_SHAPE = (3, 32, 32)


def _read_unzipped(path: str) -> bytes:
    contents = read_bytes(path)
    try:
        return gzip.decompress(contents) if contents.startswith(b"\x1f\x8b\x08") else contents
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"{path}: this gzip file is cut short or damaged: {error}") from None


def _read_idx(path: str) -> NDArray[Any]:
    contents = _read_unzipped(path)
    if len(contents) < 8 or contents[:2] != b"\0\0" or contents[2] not in _IDX_TYPES or not 1 <= contents[3] <= 4:
        raise Error(f"{path}: this is not an idx file, such as MNIST's train-images-idx3-ubyte")
    kind, start = np.dtype(_IDX_TYPES[contents[2]]), 4 + 4 * contents[3]
    shape = [int.from_bytes(contents[at : at + 4]) for at in range(4, start, 4)]
    needed = start + math.prod(shape) * kind.itemsize
    if len(contents) != needed:
        raise Error(
            f"{path}: its header promises {shape_text(shape)} values in {needed:,} bytes, not {len(contents):,}"
        )
    if needed == start:
        raise Error(f"{path}: it holds no values")
    return np.frombuffer(contents, kind, offset=start).reshape(shape)


def read_mnist(images_path: str, labels_path: str) -> Dataset:
    images, labels = _read_idx(images_path), _read_idx(labels_path)
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise Error(f"{labels_path}: it is not a list of whole numbers; name the images first, and then their labels")
    if len(images) != len(labels):
        raise Error(f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels")
    return images[:, None] if images.ndim == 3 else images, labels


def read_cifar(paths: Sequence[str], classes: int) -> Dataset:
    """Pixels stay in RGB order, as with Caffe's converter. CIFAR-100's label is the fine one, of its two."""
    start = 1 if classes == 10 else 2
    parts, size = [], start + math.prod(_CIFAR_SHAPE)
    for path in paths:
        contents = np.frombuffer(_read_unzipped(path), np.uint8)
        if not contents.size or contents.size % size or contents[start - 1 :: size].max() >= classes:
            raise Error(
                f"{path}: it is cut short or not a .bin file of CIFAR-{classes}'s binary version, "
                f"whose records are {size} bytes with a label below {classes}"
            )
        parts.append(contents.reshape(-1, size))
    records = np.concatenate(parts)
    return records[:, start:].reshape(-1, *_CIFAR_SHAPE), records[:, start - 1]


def write_dataset(dataset: Dataset, path: str, backend: str, digits: int) -> str:
    """Keys count from 0, in at least `digits` digits. Returns a line that says what was written."""
    items, labels = dataset
    digits = max(digits, len(str(len(items) - 1)))
    with new_database(path, backend) as database:
        for index, (item, label) in enumerate(zip(items, labels.tolist(), strict=True)):
            database.put(f"{index:0{digits}}", encode_datum(item, label))
    return f"Wrote {len(items)} records of {shape_text(items.shape[1:])} to {path}"
