"""LMDB's and LevelDB's libraries behind one interface."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from itertools import islice
from typing import Any, ClassVar

from demitasse.runtime.launch import rank_count
from demitasse.support.errors import Error, quoted
from demitasse.support.packages import format_library

COMMIT_BYTES = 32 << 20
Items = list[tuple[bytes, bytes]]


class Backend:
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

    def write(self, items: Items, last: bool) -> None:
        raise NotImplementedError


class _Lmdb(Backend):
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

    def write(self, items: Items, last: bool) -> None:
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
                self.handle.set_mapsize(2 * self.handle.info()["map_size"] + 2 * COMMIT_BYTES)
        if last:
            self.handle.sync(True)


class _LevelDb(Backend):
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
            hint = "; only one program at a time can have a LevelDB open" if "lock " in reason(error) else ""
            raise Error(f"cannot open it: {reason(error)}{hint}") from None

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

    def write(self, items: Items, last: bool) -> None:
        with self.handle.write_batch(sync=last) as batch:
            for key, value in items:
                batch.put(key, value)


BACKENDS: dict[str, type[Backend]] = {"lmdb": _Lmdb, "leveldb": _LevelDb}


def backend_named(backend: str) -> type[Backend]:
    if backend.lower() not in BACKENDS:
        raise Error(f"unknown database backend {quoted(backend)}; choose lmdb or leveldb")
    return BACKENDS[backend.lower()]


def reason(error: Exception) -> str:
    """plyvel's messages are bytes."""
    return error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
