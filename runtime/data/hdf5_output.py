"""The HDF5Output layer."""

import os
import shutil
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from demitasse.protos.hdf5 import FAILURES, writing_hdf5
from demitasse.protos.schema import Message
from demitasse.runtime.data.source import Shape, naming, required
from demitasse.runtime.native import Array
from demitasse.support.errors import Error
from demitasse.support.files import replacing
from demitasse.support.partials import partial_folder
from demitasse.support.sizes import shape_text

_NAMES = ("data", "label")


class _Twin(NamedTuple):
    path: Path
    follows: tuple[int, ...]  # a version of the real file
    lacks: list[Array]  # that version's last batch


class HDF5Sink:
    """Saves a layer's two bottoms as "data" and "label". The first batch replaces the file, and the rest extend it.

    A kill while HDF5 extends a file ruins it, and a copy for each batch would take quadratic time. So two files take
    turns: the hidden one catches up and gets the new batch, and then they change places.
    """

    def __init__(self, proto: Message, place: str) -> None:
        self._place = place
        self._shapes: list[Shape] = []
        self._twin: _Twin | None = None
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        with naming(place):
            self._path = required(proto.hdf5_output_param, "file_name")
            if len(proto.bottom) != 2 or proto.top:
                raise Error(f"it takes 2 bottoms and no top, but has {len(proto.bottom)} and {len(proto.top)}")
            if not os.access(os.path.dirname(os.path.realpath(self._path)), os.W_OK):
                raise Error(f"{self._path}: cannot write it: its folder is missing or read-only")

    def write(self, arrays: list[Array]) -> None:
        arrays = [array.reshape(array.shape + (1,) * (4 - array.ndim)) for array in arrays]
        shapes = [array.shape[1:] for array in arrays]
        with naming(self._place):
            if len(arrays[0]) != len(arrays[1]):
                raise Error(f"its bottoms have {len(arrays[0])} and {len(arrays[1])} rows, which must be equal")
            if not self._shapes:
                with replacing(self._path, durable=False) as raw, writing_hdf5(raw) as file:
                    for name, array in zip(_NAMES, arrays, strict=True):
                        file.create_dataset(name, data=array, maxshape=(None, *array.shape[1:]))
                self._shapes, self._target = shapes, os.path.realpath(self._path)  # the script may change folder
            elif shapes == self._shapes:
                with naming(f"{self._path}: cannot write it", *FAILURES):
                    self._append(arrays)
            else:
                now, before = (" and ".join(map(shape_text, each)) for each in (shapes, self._shapes))
                raise Error(f"{self._path}: rows of {now} cannot follow rows of {before}")

    def _version(self) -> tuple[int, ...]:
        status = os.stat(self._target)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _append(self, arrays: list[Array]) -> None:
        twin, self._twin = self._twin, None
        # Another layer may have written the file since, as when a solver's two nets both have this one.
        if twin and twin.follows == self._version() and twin.path.exists():
            hidden, batches = twin.path, [twin.lacks, arrays]
        else:
            self._cleanup.close()
            hidden, batches = self._cleanup.enter_context(partial_folder(self._target)) / "twin", [arrays]
            shutil.copyfile(self._target, hidden)
        shutil.copymode(self._target, hidden)
        with open(hidden, "r+b") as raw, writing_hdf5(raw, "r+") as file:
            for batch in batches:
                for name, array in zip(_NAMES, batch, strict=True):
                    rows = len(file[name])
                    file[name].resize(rows + len(array), axis=0)
                    file[name][rows:] = array
        os.utime(hidden, ns=(time.time_ns(),) * 2)  # the system's own stamps are too coarse to tell versions apart
        with suppress(OSError):  # without hard links, each batch does cost a copy
            os.link(self._target, hidden.with_name("next"))
        os.replace(hidden, self._target)
        with suppress(OSError):
            hidden.with_name("next").rename(hidden)
            self._twin = _Twin(hidden, self._version(), [array.copy() for array in arrays])
