"""From sources to machine code: in parallel, and only those that the cache lacks."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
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

    building: set[int] = set()  # threads
    is_over = threading.Event()

    def build(source: str) -> bytes:
        building.add(thread := threading.get_ident())
        try:
            if is_over.is_set():
                raise CancelledError
            library = toolchain.build(source)
        finally:
            building.discard(thread)
        cache.put(compiler + source, library)
        return library

    if missing:
        with ThreadPoolExecutor(jobs) as pool:
            try:
                futures = {source: pool.submit(build, source) for source in missing}
                for done, (source, future) in enumerate(futures.items(), 1):
                    while not future.done():  # an endless wait would miss a signal that came just as it began
                        wait([future], 0.1)
                    libraries[source] = future.result()
                    if progress:
                        progress(done, len(missing))
            finally:  # after Ctrl-C or a failure, no compiler is waited for
                is_over.set()
                while building:
                    for thread in building.copy():
                        stop_tool(thread)
                    time.sleep(0.02)
        cache.trim()
    return libraries
