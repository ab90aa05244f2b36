"""Building an export's static and shared libraries from its sources."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demitasse.codegen.libraries import Progress
from demitasse.codegen.toolchain import c_toolchain, run_tool
from demitasse.export.c.sources import FLAGS, Library
from demitasse.runtime import machine


def build_binaries(library: Library, sources: Mapping[str, str], progress: Progress | None) -> dict[str, bytes]:
    """As the Makefile's `libraries` does, with the compiler that plans use."""
    platform = library.plan.platform
    toolchain = c_toolchain(platform.machine, platform.features, library.system, machine.architecture())
    threading = ("-DSINGLE_THREADED",) if library.threads == 1 else library.system.threading
    headers = {path: text.encode() for path, text in sources.items() if path.endswith(".h")}
    paths = [path for path in sources if path.startswith("src/") and path.endswith(".c")]

    def compile_one(path: str) -> bytes:
        instructions = toolchain.instructions if path.startswith("src/kernel") else ()
        command = [*toolchain.compiler, *FLAGS, *threading, *instructions, "-g0", "-c", path, "-o", "object.o"]
        return run_tool(command, headers | {path: sources[path].encode()}, "object.o")

    objects = {}
    with ThreadPoolExecutor(machine.usable_cores()) as pool:
        for path, code in zip(paths, pool.map(compile_one, paths), strict=True):
            objects[f"{Path(path).stem}.o"] = code
            if progress:
                progress(len(objects), len(paths))
    link = [*toolchain.compiler, "-shared", "-s", *library.link_flags, *threading, *objects, "-o", library.shared]
    return {
        library.static: run_tool([*toolchain.archiver, "rcs", library.static, *objects], objects, library.static),
        library.shared: run_tool([*link, "-lm"], objects, library.shared),
    }
