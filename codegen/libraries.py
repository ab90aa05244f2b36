"""From sources to machine code: in parallel, and only those that the cache lacks."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol

from demitasse.codegen.cache import Cache
from demitasse.codegen.toolchain import stop_tool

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
        threads: list[int] = []
        with ThreadPoolExecutor(jobs, initializer=lambda: threads.append(threading.get_ident())) as pool:
            builds = {source: pool.submit(build, source) for source in missing}
            try:
                for done, (source, future) in enumerate(builds.items(), 1):
                    libraries[source] = future.result()
                    if progress:
                        progress(done, len(missing))
            finally:  # after Ctrl-C or a failure, no compiler is waited for
                started = [future for future in builds.values() if not future.cancel()]
                while wait(started, timeout=0.02).not_done:
                    for thread in threads:
                        stop_tool(thread)
        cache.trim()
    return libraries
