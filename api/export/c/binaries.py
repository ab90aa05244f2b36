"""Building an export's static and shared libraries from its sources, as its Makefile's `libraries` does."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from demitasse.codegen.libraries import Progress, build_libraries
from demitasse.codegen.toolchain import Toolchain, c_toolchain, run_tool
from demitasse.export.c.sources import FLAGS, Library
from demitasse.runtime import machine


@dataclass(frozen=True)
class _ObjectBuilder:
    toolchain: Toolchain
    flags: tuple[str, ...]
    headers: Mapping[str, bytes]

    @property
    def identity(self) -> str:
        return f"object {self.toolchain.identity} {self.flags} {self.headers}"

    def build(self, source: str) -> bytes:
        command = [*self.toolchain.compiler, *self.flags, "-g0", "-c", "src/unit.c", "-o", "unit.o"]
        return run_tool(command, {**self.headers, "src/unit.c": source.encode()}, "unit.o")


def build_binaries(library: Library, sources: Mapping[str, str], progress: Progress | None) -> dict[str, bytes]:
    platform = library.plan.platform
    toolchain = c_toolchain(platform.machine, platform.features, library.system, machine.architecture())
    threading = ("-DSINGLE_THREADED",) if library.threads == 1 else library.system.threading
    headers = {path: text.encode() for path, text in sources.items() if path.endswith(".h")}
    kernels = [path for path in sources if path.startswith("src/kernel_")]
    objects: dict[str, bytes] = {}
    for paths, builder, report in (
        (kernels, _ObjectBuilder(toolchain, (*FLAGS, *toolchain.instructions), {}), progress),
        (["src/library.c", "src/runner.c"], _ObjectBuilder(toolchain, (*FLAGS, *threading), headers), None),
    ):
        built = build_libraries([sources[path] for path in paths], builder, machine.usable_cores(), report)
        objects |= {f"{Path(path).stem}.o": built[sources[path]] for path in paths}
    link = [*toolchain.compiler, "-shared", "-s", *library.link_flags, *threading, *objects, "-o", library.shared]
    return {
        library.static: run_tool([*toolchain.archiver, "rcs", library.static, *objects], objects, library.static),
        library.shared: run_tool([*link, "-lm"], objects, library.shared),
    }
