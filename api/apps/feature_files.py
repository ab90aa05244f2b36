"""Writing features as they come, to .npy, HDF5 or a database. An output appears only once it is whole."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import permutations
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from demitasse.apps.features import Features
from demitasse.protos.datum import encode_datum
from demitasse.protos.hdf5 import writing_hdf5
from demitasse.runtime.data.databases import new_database
from demitasse.support.errors import Error, listed, printable, quoted
from demitasse.support.files import StrPath, replacing
from demitasse.support.packages import format_library

_Writer = Callable[[Features], None]
_HDF5 = (".h5", ".hdf5")
_LONGEST_KEY = 511  # LMDB's
_CHUNK_BYTES = 1 << 18


@contextmanager
def _npy(path: str, blob: str) -> Iterator[_Writer]:
    with replacing(f"{path}.txt") as names, replacing(path) as file:
        rows = 0

        def write(batch: Features) -> None:
            nonlocal rows
            array = batch.blobs[blob]
            rows += len(array)
            file.seek(0)  # NumPy leaves room in a header for the first size to grow
            header = np.lib.format.header_data_from_array_1_0(array) | {"shape": (rows, *array.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            file.write(array.tobytes())
            for _, name, label in batch.items:
                names.write(f"{printable(name)}{'' if label is None else f' {label}'}\n".encode())

        yield write


@contextmanager
def _hdf5(path: str) -> Iterator[_Writer]:
    h5py = format_library("h5py")
    with replacing(path) as raw, writing_hdf5(raw) as file:

        def write(batch: Features) -> None:
            columns: dict[str, Any] = {
                "name": np.array([printable(item.name) for item in batch.items], h5py.string_dtype()),
                "position": np.array([item.position for item in batch.items], np.int64),
                "label": np.array([-1 if item.label is None else item.label for item in batch.items], np.int32),
            }
            for first, second in permutations([*columns, *batch.blobs], 2):
                if PurePosixPath("/", first).is_relative_to(PurePosixPath("/", second)):
                    raise Error(f"{path}: HDF5 cannot hold both {quoted(first)} and {quoted(second)}; use .npy files")
            for name, array in (columns | batch.blobs).items():
                if name not in file:
                    row = array.shape[1:]
                    chunk = (max(_CHUNK_BYTES // (array.itemsize * int(np.prod(row))), 1), *row)
                    file.create_dataset(name, (0, *row), array.dtype, maxshape=(None, *row), chunks=chunk)
                dataset = file[name]
                dataset.resize((start := len(dataset)) + len(array), axis=0)
                dataset[start:] = array
            file.check()

        yield write


@contextmanager
def _database(path: str, blob: str, backend: str) -> Iterator[_Writer]:
    with new_database(path, backend) as database:

        def write(batch: Features) -> None:
            for item, row in zip(batch.items, batch.blobs[blob], strict=True):
                key = f"{item.position:010}_{printable(item.name)}".encode()[:_LONGEST_KEY]
                database.put(key, encode_datum(row, item.label))

        yield write


def _writer(path: str, blob: str, backend: str) -> AbstractContextManager[_Writer]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _HDF5:
        return _hdf5(path)
    if suffix == ".npy":
        return _npy(path, blob)
    if suffix not in ("", ".lmdb", ".leveldb", ".db"):
        raise Error(f"{path}: features are written to .npy, .h5, or a database, whose name has no extension")
    return _database(path, blob, "leveldb" if suffix == ".leveldb" else backend)


def write_features(batches: Iterable[Features], outputs: Sequence[StrPath], backend: str = "lmdb") -> int:
    """To one HDF5 file, or to one .npy or database for each blob. Returns the number of items."""
    paths, count = [os.fspath(path) for path in outputs], 0
    is_hdf5 = [path.lower().endswith(_HDF5) for path in paths]
    with ExitStack() as stack:
        writers: list[_Writer] = []
        for batch in batches:
            if not writers:
                distinct = len(set(map(os.path.realpath, paths))) == len(paths) == len(batch.blobs)
                if is_hdf5 != [True] and (any(is_hdf5) or not distinct):
                    raise Error(f"give one HDF5 file, or one .npy or database for each of {listed(batch.blobs)}")
                pairs = zip(paths, batch.blobs, strict=False)
                writers = [stack.enter_context(_writer(path, blob, backend)) for path, blob in pairs]
            for write in writers:
                write(batch)
            count += len(batch.items)
    return count
