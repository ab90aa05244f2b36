"""The HDF5Data layer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.protos.hdf5 import FAILURES
from demitasse.protos.schema import Message
from demitasse.runtime.data.lists import read_lines
from demitasse.runtime.data.order import Order
from demitasse.runtime.data.source import Batch, Loader, Position, layer_stream, naming, required
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, listed, quoted
from demitasse.support.files import reading
from demitasse.support.packages import format_library
from demitasse.support.sizes import shape_text


class HDF5Loader(Loader):
    """Goes through one file at a time, which it holds in memory. Shuffling reorders files, and rows within each."""

    def __init__(self, proto: Message, seed: int) -> None:
        settings = proto.hdf5_data_param
        if proto.HasField("transform_param"):
            raise Error("HDF5Data does not transform its data; remove its transform_param")
        self._size, self._names = required(settings, "batch_size"), list(proto.top)
        self._shuffle, self._stream = settings.shuffle, layer_stream(proto)
        lines = [line for _, line in read_lines(required(settings, "source"))]
        # Caffe splits at every blank. Here a name may also hold some.
        self._paths = [path for line in lines for path in ([line] if _is_one_name(line) else line.split())]
        self.shapes = []
        self._rows = np.array([self._measure(path) for path in self._paths])
        self._total = int(self._rows.sum())
        if not self._total:
            raise Error(f"{settings.source}: the files that it lists hold no rows")
        self._files = Order(len(self._paths), self._shuffle, self._stream)
        self._held: tuple[int, list[Array]] = (-1, [])
        self._visit: tuple[int, range, int, NDArray[np.intp]] = (seed, range(0), 0, np.arange(0))
        self.start = Position(seed)

    @contextmanager
    def _datasets(self, path: str) -> Iterator[list[Any]]:
        h5py = format_library("h5py")
        with reading(path), naming(path, *FAILURES), h5py.File(path, "r") as file:
            for name in self._names:
                if not isinstance(file.get(name), h5py.Dataset):
                    raise Error(f"it has no dataset for the top {quoted(name)}, only {listed(file)}")
                if file[name].dtype.kind not in "biuf" or not file[name].shape:
                    raise Error(f"dataset {quoted(name)} is not an array of numbers")
            yield [file[name] for name in self._names]

    def _measure(self, path: str) -> int:
        with self._datasets(path) as datasets:
            self.shapes = self.shapes or [(self._size, *dataset.shape[1:]) for dataset in datasets]
            rows = len(datasets[0])
            for name, dataset, shape in zip(self._names, datasets, self.shapes, strict=True):
                if len(dataset) != rows:
                    raise Error(f"dataset {quoted(name)} has {len(dataset)} rows, but {quoted(self._names[0])} {rows}")
                if dataset.shape[1:] != shape[1:]:
                    raise Error(
                        f"the rows of {quoted(name)} are {shape_text(dataset.shape[1:])}, "
                        f"but {shape_text(shape[1:])} in {self._paths[0]}"
                    )
            return rows

    def _locate(self, seed: int, item: int) -> tuple[int, NDArray[np.intp]]:
        """The file that holds an item, and the rows that are left of it from that item on."""
        if self._visit[0] != seed or item not in self._visit[1]:
            epoch, offset = divmod(item, self._total)
            files = self._files.epoch(seed, epoch)
            ends = np.cumsum(self._rows[files])
            turn = int(np.searchsorted(ends, offset, side="right"))
            file, end = int(files[turn]), item - offset + int(ends[turn])
            rows = np.arange(self._rows[file])
            if self._shuffle:
                np.random.default_rng([seed, self._stream, epoch, file + 1]).shuffle(rows)
            self._visit = seed, range(end - len(rows), end), file, rows
        _, items, file, rows = self._visit
        return file, rows[item - items.start :]

    def _arrays(self, file: int) -> list[Array]:
        if self._held[0] != file:
            self._held = (-1, [])
            with self._datasets(self._paths[file]) as datasets:
                if [each.shape for each in datasets] != [(self._rows[file], *shape[1:]) for shape in self.shapes]:
                    raise Error("its datasets have changed shape since the net was made")
                self._held = file, [np.asarray(dataset[...], np.float32) for dataset in datasets]
        return self._held[1]

    def load(self, position: Position, spare: list[Array]) -> Batch:
        tops = spare or [np.empty(shape, np.float32) for shape in self.shapes]
        own, following = self.shard.split(position, self._size)
        pieces, done = [], 0
        while done < self._size:
            file, rows = self._locate(own.seed, own.item + done)
            rows = rows[: self._size - done]
            for index, top in enumerate(tops):
                # Only an unchecked take writes straight into its output.
                self._arrays(file)[index].take(rows, 0, top[done : done + len(rows)], "clip")
            pieces.append((self._paths[file], rows))
            done += len(rows)
        return Batch(tops, lambda: [f"{path} row {row}" for path, rows in pieces for row in rows], following)

    def close(self) -> None:
        self._held = (-1, [])


def _is_one_name(line: str) -> bool:
    return os.path.exists(line) or not os.path.exists(line.split()[0])
