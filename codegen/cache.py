"""A folder of things that took a while to compile, named by a hash of all that they depend on."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from demitasse.support.errors import Error
from demitasse.support.files import replacing

_MOST_ENTRIES = 10_000  # a kernel is about 15 kB
_SUFFIX = ".entry"


class Cache:
    """An entry is its contents followed by their digest. A damaged one, or another user's, counts as missing."""

    def __init__(self) -> None:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.folder = Path(os.environ.get("DEMITASSE_CACHE") or Path(base, "demitasse"))

    def _path(self, key: str) -> Path:
        return self.folder / (hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:40] + _SUFFIX)

    def get(self, key: str) -> bytes | None:
        with suppress(OSError), self._path(key).open("rb") as file:
            data = file.read()
            ours = not hasattr(os, "geteuid") or os.fstat(file.fileno()).st_uid in (0, os.geteuid())
            if ours and hashlib.sha256(data[:-32]).digest() == data[-32:]:
                return data[:-32]
        return None

    def put(self, key: str, contents: bytes) -> None:
        with suppress(OSError, Error):  # without a cache, compiling is only slower
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path(key), durable=False) as file:
                file.write(contents + hashlib.sha256(contents).digest())

    def trim(self) -> None:
        """Once there are too many entries, drop the older half."""
        with suppress(OSError):
            names = [name for name in os.listdir(self.folder) if name.endswith(_SUFFIX)]
            if len(names) > _MOST_ENTRIES:
                for path in sorted((self.folder / name for name in names), key=os.path.getmtime)[: -_MOST_ENTRIES // 2]:
                    path.unlink()
