"""A folder of things that took a while to compile, named by a hash of all that they depend on."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from demitasse.support.errors import Error
from demitasse.support.files import replacing

_MOST_ENTRIES = 10_000  # a kernel is about 15 kB
_MOST_BYTES = 500_000_000  # a plan is up to several MB
_SUFFIX = ".entry"
_DIGEST_BYTES = 32


def user_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def _is_trusted(status: os.stat_result) -> bool:
    """Entries are run, so only their user and root may have written them."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


class Cache:
    """An entry is its contents and then a digest of them and its name. A damaged or untrusted one counts as missing."""

    def __init__(self) -> None:
        self.folder = Path(os.environ.get("DEMITASSE_CACHE") or user_caches() / "demitasse")

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:40] + _SUFFIX)

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        with suppress(OSError), path.open("rb") as file:
            data = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
            contents, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
            if digest == _digest(path, contents):
                with suppress(OSError):  # the cache may be read-only
                    os.utime(path)
                return contents
        return None

    def put(self, key: str, contents: bytes) -> None:
        with suppress(OSError, Error):  # without a cache, compiling is only slower
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(path := self._path(key), durable=False, private=True) as file:
                file.write(contents + _digest(path, contents))

    def trim(self) -> None:
        """Once the cache is past a bound, keep only the most lately used entries that fill half of it."""
        entries = []
        with suppress(OSError):
            for file in list(os.scandir(self.folder)):
                with suppress(OSError):  # another process may be trimming too
                    if file.name.endswith(_SUFFIX):
                        entries.append((file.stat().st_mtime, file.stat().st_size, file.path))
        if len(entries) <= _MOST_ENTRIES and sum(size for _, size, _ in entries) <= _MOST_BYTES:
            return
        total = 0
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if 2 * count > _MOST_ENTRIES or 2 * total > _MOST_BYTES:
                with suppress(OSError):
                    os.unlink(path)
