"""From sources to machine code: in parallel, and only those that the cache lacks."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from demitasse.codegen.cache import Cache

Progress = Callable[[int, int], None]  # libraries built, and to build


class Builder(Protocol):
    @property
    def identity(self) -> str:
        """All, beside the source, that the machine code depends on."""

    def build(self, source: str) -> bytes: ...


def build_libraries(
    sources: Iterable[str], toolchain: Builder, jobs: int, progress: Progress | None = None
) -> dict[str, bytes]:
    """A shared library, an object file or a cubin for each source."""
    cache, compiler, wanted = Cache(), toolchain.identity, set(sources)
    libraries = {source: library for source in wanted if (library := cache.get(compiler + source))}
    missing = sorted(wanted - libraries.keys(), key=len, reverse=True)

    def build(source: str) -> bytes:
        library = toolchain.build(source)
        cache.put(compiler + source, library)
        return library

    if missing:
        with ThreadPoolExecutor(jobs) as pool:
            for done, (source, library) in enumerate(zip(missing, pool.map(build, missing), strict=True), 1):
                libraries[source] = library
                if progress:
                    progress(done, len(missing))
        cache.trim()
    return libraries
