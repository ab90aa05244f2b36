"""Compiled kernels, built in parallel and kept by the hash of their source and compiler."""

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from demitasse.codegen.emit import runner_source
from demitasse.codegen.toolchain import Toolchain
from demitasse.support.errors import Error
from demitasse.support.files import replacing

Progress = Callable[[int, int], None]  # libraries built, and to build

_MOST_ENTRIES = 20_000  # of about 15 kB each


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("DEMITASSE_CACHE") or Path(base, "demitasse"))


def _read(path: Path) -> bytes | None:
    """An entry is a library followed by its digest. A damaged one, or another user's, counts as missing."""
    with suppress(OSError), path.open("rb") as file:
        data = file.read()
        ours = not hasattr(os, "geteuid") or os.fstat(file.fileno()).st_uid in (0, os.geteuid())
        if ours and hashlib.sha256(data[:-32]).digest() == data[-32:]:
            return data[:-32]
    return None


def _write(path: Path, library: bytes) -> None:
    with suppress(OSError, Error):  # without a cache, compiling is only slower
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path, durable=False) as file:
            file.write(library + hashlib.sha256(library).digest())


def _evict(folder: Path) -> None:
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.endswith(".kernel")]
        if len(names) > _MOST_ENTRIES:
            for path in sorted((folder / name for name in names), key=os.path.getmtime)[: -_MOST_ENTRIES // 2]:
                path.unlink()


def build_libraries(
    sources: Iterable[str], toolchain: Toolchain, jobs: int, progress: Progress | None = None
) -> dict[str, bytes]:
    """A shared library for each source."""
    folder, compiler = cache_folder(), toolchain.identity
    paths = {
        source: folder / f"{hashlib.sha256((compiler + source).encode()).hexdigest()[:40]}.kernel" for source in sources
    }
    libraries = {source: library for source, path in paths.items() if (library := _read(path))}
    missing = sorted(paths.keys() - libraries.keys(), key=len, reverse=True)

    def build(source: str) -> bytes:
        library = toolchain.build(source, needs_libc=source == runner_source())
        _write(paths[source], library)
        return library

    if missing:
        with ThreadPoolExecutor(jobs) as pool:
            for done, (source, library) in enumerate(zip(missing, pool.map(build, missing), strict=True), 1):
                libraries[source] = library
                if progress:
                    progress(done, len(missing))
        _evict(folder)
    return libraries
