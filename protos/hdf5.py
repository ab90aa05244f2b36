"""Failures in HDF5 files, as exceptions."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from demitasse.support.packages import format_library

# What h5py raises for a damaged file
FAILURES = (AttributeError, KeyError, MemoryError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


def is_hdf5(file: "io.BufferedReader[Any]") -> bool:
    return file.peek(4).startswith(b"\x89HDF")


def reading_hdf5(file: BinaryIO) -> Any:
    """An h5py.File, whose arrays are read straight from the file, unless that is a pipe."""
    return format_library("h5py").File(file if file.seekable() else io.BytesIO(file.read()))


class _Forgiving(io.RawIOBase):
    """HDF5 cannot recover from a failed write, and may crash. So it hears of none, and the later ones are dropped."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._failure: BaseException | None = None

    def _attempt(self, method: Callable[..., Any], *arguments: Any) -> int:
        try:
            return 0 if self._failure else method(*arguments) or 0
        except BaseException as error:  # Ctrl-C too
            self._failure = error
            return 0

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def readinto(self, buffer: Any) -> int:
        return self._attempt(self._file.readinto, buffer)  # type: ignore[attr-defined]

    def write(self, data: Any) -> int:
        return self._attempt(self._file.write, data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._attempt(self._file.seek, offset, whence)

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(self._file.truncate, size)


@contextmanager
def writing_hdf5(file: BinaryIO, mode: str = "w") -> Iterator[Any]:
    """An h5py.File in this file. A failed write is raised at the end, or sooner by its `check` method."""
    h5py = format_library("h5py")
    forgiving = _Forgiving(file)
    try:
        with h5py.File(forgiving, mode) as root:
            root.check = forgiving.check
            yield root
    finally:
        forgiving.check()
