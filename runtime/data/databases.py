"""Reading and writing LMDB and LevelDB databases."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, ClassVar

from demitasse.runtime.data.source import naming
from demitasse.runtime.launch import rank_count
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, new_folder
from demitasse.support.packages import format_library

_COMMIT_BYTES = 32 << 20
_ITEMS_AT_ONCE = 64
_Items = list[tuple[bytes, bytes]]


class _Backend:
    """An open database. Keys are in the order of their bytes, and a value lasts as long as the database is open."""

    name: ClassVar[str]
    marker: ClassVar[str]  # a file that every such database has
    lasting: ClassVar[str]  # what keeps its inode for as long as the database is the same one
    failure: type[Exception]
    handle: Any

    def __init__(self, path: str, new: bool) -> None:
        raise NotImplementedError

    def read(self, start: bytes, count: int) -> tuple[list[Any], bytes | None]:
        """Up to `count` values from the key `start` on, and the key after them if there is one."""
        raise NotImplementedError

    def keys(self, start: bytes, count: int | None) -> list[bytes]:
        raise NotImplementedError

    def get(self, keys: Sequence[bytes]) -> list[Any]:
        raise NotImplementedError

    def write(self, items: _Items, last: bool) -> None:
        raise NotImplementedError


class _Lmdb(_Backend):
    name, marker, lasting = "LMDB", "data.mdb", "data.mdb"

    def __init__(self, path: str, new: bool) -> None:
        import lmdb

        self.failure = lmdb.Error
        # Newer bindings can also write a format that Caffe cannot read.
        options = {"sync": False} | ({"lib_version": 0} if int(lmdb.__version__.split(".")[0]) >= 3 else {})
        file = os.path.join(path, self.marker)
        try:
            # Without the lock file, the folder may be read-only and is left as it was.
            self.handle = lmdb.open(file, subdir=False, lock=False, **(options if new else {"readonly": True}))
        except lmdb.Error as error:
            if "already open" in str(error):
                raise Error(
                    "this program has it open already; close that environment, or the net that read it"
                ) from None
            raise Error(f"cannot open it: {str(error).removeprefix(file + ': ')}") from None
        size, needed = os.path.getsize(file), self._bytes_used()
        if size < needed:  # reading past its end would kill the process
            self.handle.close()
            raise Error(f"it is cut short: {self.marker} has {size:,} of its {needed:,} bytes")

    def _bytes_used(self) -> int:
        return int((self.handle.info()["last_pgno"] + 1) * self.handle.stat()["psize"])

    def read(self, start: bytes, count: int) -> tuple[list[Any], bytes | None]:
        with self.handle.begin(buffers=True) as transaction:
            cursor = transaction.cursor()
            if not cursor.set_range(start):
                return [], None
            values = list(islice(cursor.iternext(keys=False), count))
            return values, bytes(cursor.key()) if len(values) == count and cursor.next() else None

    def keys(self, start: bytes, count: int | None) -> list[bytes]:
        with self.handle.begin() as transaction:
            cursor = transaction.cursor()
            return list(islice(cursor.iternext(values=False), count)) if cursor.set_range(start) else []

    def get(self, keys: Sequence[bytes]) -> list[Any]:
        with self.handle.begin(buffers=True) as transaction:
            return list(map(transaction.get, keys))

    def write(self, items: _Items, last: bool) -> None:
        import lmdb

        while True:
            try:
                with self.handle.begin(write=True) as transaction:
                    # Appending fills each page, but takes only keys that come after all the others.
                    for key, value in items:
                        if not transaction.put(key, value, append=True):
                            transaction.put(key, value)
                break
            except lmdb.MapFullError:
                self.handle.set_mapsize(2 * self.handle.info()["map_size"] + 2 * _COMMIT_BYTES)
        if last:
            self.handle.sync(True)


class _LevelDb(_Backend):
    name, marker, lasting = "LevelDB", "CURRENT", "."

    def __init__(self, path: str, new: bool) -> None:
        plyvel = format_library("plyvel")
        self.failure = plyvel.Error
        try:
            if not new and rank_count() > 1:
                path = self._private_view(path)
            # Not every build of LevelDB can read Snappy, and pixels gain little from it.
            self.handle = plyvel.DB(os.fsencode(path), create_if_missing=new, max_open_files=100, compression=None)
        except (plyvel.Error, OSError) as error:
            hint = "; only one program at a time can have a LevelDB open" if "lock " in _reason(error) else ""
            raise Error(f"cannot open it: {_reason(error)}{hint}") from None

    def _private_view(self, path: str) -> str:
        """LevelDB locks its folder even to read, so each rank gets its own, with links to the tables."""
        self._view = tempfile.TemporaryDirectory(prefix="demitasse-", ignore_cleanup_errors=True)
        for entry in os.scandir(path):
            if entry.is_file():
                place = os.symlink if entry.name.endswith((".ldb", ".sst")) else shutil.copyfile  # tables never change
                place(entry.path, os.path.join(self._view.name, entry.name))
        return self._view.name

    def read(self, start: bytes, count: int) -> tuple[list[Any], bytes | None]:
        # Iterators get no name: one that a traceback keeps beyond the database's closing makes plyvel complain.
        items = list(islice(self.handle.iterator(start=start, verify_checksums=True), count + 1))
        return [value for _, value in items[:count]], items[count][0] if len(items) > count else None

    def keys(self, start: bytes, count: int | None) -> list[bytes]:
        return list(islice(self.handle.iterator(start=start, include_value=False, verify_checksums=True), count))

    def get(self, keys: Sequence[bytes]) -> list[Any]:
        return [self.handle.get(key, verify_checksums=True) for key in keys]

    def write(self, items: _Items, last: bool) -> None:
        with self.handle.write_batch(sync=last) as batch:
            for key, value in items:
                batch.put(key, value)


BACKENDS: dict[str, type[_Backend]] = {"lmdb": _Lmdb, "leveldb": _LevelDb}

# Neither library lets a process open a database twice, so its readers share it.
# A path would not do for a key: the database there may have been replaced since.
_Inode = tuple[int, int]
_open: dict[_Inode, _Backend] = {}
_readers: Counter[_Inode] = Counter()
_sharing = threading.RLock()


def _backend_named(backend: str) -> type[_Backend]:
    if backend.lower() not in BACKENDS:
        raise Error(f"unknown database backend {quoted(backend)}; choose lmdb or leveldb")
    return BACKENDS[backend.lower()]


def _reason(error: Exception) -> str:
    """plyvel's messages are bytes."""
    return error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)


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
        self.path, kind = path, _backend_named(backend)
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
        return Error(f"{self.path}: the database cannot be read{where}: {_reason(error)}")


def _what_it_is(path: StrPath, wanted: type[_Backend]) -> str:
    for kind in BACKENDS.values():
        if os.path.isfile(os.path.join(path, kind.marker)):
            return f"its format is {kind.name}, but the backend is {wanted.name}; set backend to {kind.name.upper()}"
    if os.path.exists(path):
        return f"this is not a database: {wanted.name} is a folder with a readable file named {wanted.marker}"
    return "there is no such database" + ("" if os.path.isabs(path) else f" in the working directory, {os.getcwd()}")


class DatabaseWriter:
    def __init__(self, backend: _Backend, path: StrPath) -> None:
        self._backend, self._path = backend, path
        self._waiting: _Items = []
        self._size = 0

    def put(self, key: str | bytes, value: bytes) -> None:
        self._waiting.append((key.encode(errors="surrogateescape") if isinstance(key, str) else key, value))
        self._size += len(key) + len(value)
        if self._size >= _COMMIT_BYTES:
            self.commit()

    def commit(self, last: bool = False) -> None:
        try:
            self._backend.write(self._waiting, last)
        except self._backend.failure as error:
            raise Error(f"{self._path}: cannot write it: {_reason(error)}") from None
        self._waiting, self._size = [], 0


@contextmanager
def new_database(path: StrPath, backend: str) -> Iterator[DatabaseWriter]:
    """A database that appears at `path` once the block ends without an error."""
    kind = _backend_named(backend)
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
