"""Reading and writing LMDB and LevelDB databases."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from demitasse.runtime.data.backends import BACKENDS, COMMIT_BYTES, Backend, Items, backend_named, reason
from demitasse.runtime.data.source import naming
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, new_folder

_ITEMS_AT_ONCE = 64


# Neither library lets a process open a database twice, so its readers share it.
# A path would not do for a key: the database there may have been replaced since.
_Inode = tuple[int, int]
_open: dict[_Inode, Backend] = {}
_readers: Counter[_Inode] = Counter()
_sharing = threading.RLock()


def _release(inode: _Inode) -> None:
    with _sharing:
        _readers[inode] -= 1
        if not _readers[inode]:
            _open.pop(inode).handle.close()


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


class Database:
    """A database that holds at least one record, open for reading from any thread."""

    def __init__(self, path: StrPath, backend: str) -> None:
        self.path, kind = path, backend_named(backend)
        if not os.path.isfile(os.path.join(path, kind.marker)):
            raise Error(f"{path}: {_what_it_is(path, kind)}")
        status = os.stat(os.path.join(path, kind.lasting))
        inode = (status.st_dev, status.st_ino)
        with _sharing:
            if inode not in _open:
                try:
                    _open[inode] = kind(os.path.realpath(path), new=False)
                except Error as error:
                    raise Error(f"{path}: {error}") from None
            _readers[inode] += 1
            self._backend = _open[inode]
        self.close = weakref.finalize(self, _release, inode)
        self.close.atexit = False  # a thread may still be reading
        if not self.keys(b"", 1):
            self.close()
            raise Error(f"{path}: the database is empty")

    def read(self, start: bytes, count: int) -> tuple[list[Any], bytes | None]:
        """Up to `count` values from the key `start` on, and the key after them if there is one.

        The values may be views of the file: they must not be touched once this database is closed or collected.
        """
        try:
            return self._backend.read(start, count)
        except self._backend.failure as error:
            raise self._damaged(start, error) from None

    def keys(self, start: bytes = b"", count: int | None = None) -> list[bytes]:
        try:
            return self._backend.keys(start, count)
        except self._backend.failure as error:
            raise self._damaged(start, error) from None

    def get(self, keys: Sequence[bytes]) -> list[Any]:
        try:
            values = self._backend.get(keys)
        except self._backend.failure as error:
            raise self._damaged(min(keys), error) from None
        for key, value in zip(keys, values, strict=True):
            if value is None:
                raise Error(f"{self.record_name(key)}: it cannot be found; the database is damaged or has changed")
        return values

    def items(self) -> Iterator[tuple[bytes, Any]]:
        start: bytes | None = b""
        while start is not None:
            keys = self.keys(start, _ITEMS_AT_ONCE)
            values, start = self.read(start, _ITEMS_AT_ONCE)
            yield from zip(keys, values, strict=True)

    def record_name(self, key: bytes) -> str:
        return f"{self.path}: record {quoted(key_text(key))}"

    def _damaged(self, start: bytes, error: Exception) -> Error:
        where = f" at or after record {quoted(key_text(start))}" if start else ""
        return Error(f"{self.path}: the database cannot be read{where}: {reason(error)}")


def _what_it_is(path: StrPath, wanted: type[Backend]) -> str:
    for kind in BACKENDS.values():
        if os.path.isfile(os.path.join(path, kind.marker)):
            return f"its format is {kind.name}, but the backend is {wanted.name}; set backend to {kind.name.upper()}"
    if os.path.exists(path):
        return f"this is not a database: {wanted.name} is a folder with a readable file named {wanted.marker}"
    return "there is no such database" + ("" if os.path.isabs(path) else f" in the working directory, {os.getcwd()}")


class DatabaseWriter:
    def __init__(self, backend: Backend, path: StrPath) -> None:
        self._backend, self._path = backend, path
        self._waiting: Items = []
        self._size = 0

    def put(self, key: str | bytes, value: bytes) -> None:
        self._waiting.append((key.encode(errors="surrogateescape") if isinstance(key, str) else key, value))
        self._size += len(key) + len(value)
        if self._size >= COMMIT_BYTES:
            self.commit()

    def commit(self, last: bool = False) -> None:
        try:
            self._backend.write(self._waiting, last)
        except self._backend.failure as error:
            raise Error(f"{self._path}: cannot write it: {reason(error)}") from None
        self._waiting, self._size = [], 0


@contextmanager
def new_database(path: StrPath, backend: str) -> Iterator[DatabaseWriter]:
    """A database that appears at `path` once the block ends without an error."""
    kind = backend_named(backend)
    with new_folder(path) as partial:
        with naming(f"{path}: cannot write it"):
            opened = kind(str(partial), new=True)
        try:
            writer = DatabaseWriter(opened, path)
            yield writer
            writer.commit(last=True)
        finally:
            with suppress(opened.failure):
                opened.handle.close()
