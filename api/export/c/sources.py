"""The text files of an exported library."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from demitasse.codegen.systems import System, system_of
from demitasse.codegen.targets import CPUID
from demitasse.codegen.toolchain import CODE_FLAGS, needs_zig
from demitasse.export.c.program import describe_program
from demitasse.export.c.weights import MAGIC, WeightsFile
from demitasse.runtime.machine import MOST_THREADS, architecture
from demitasse.runtime.plan import Plan
from demitasse.runtime.program import ALIGNMENT

FLAGS = (*CODE_FLAGS, "-fvisibility=hidden")

# Their numbers follow from this order, so a new one goes last.
_ERRORS = {
    "BAD_ARGUMENT": "a pointer is null or not aligned, or the number of threads is negative",
    "OUT_OF_MEMORY": "out of memory",
    "UNREADABLE_FILE": "the file cannot be read",
    "DAMAGED_WEIGHTS": "this is not a weights file, or it is damaged",
    "WRONG_WEIGHTS": "the weights were exported for another net, target or settings",
    "WRONG_PROCESSOR": "this processor lacks instructions that the library was exported for",
    "BAD_SHAPE": "the net cannot take inputs of these shapes",
    "SMALL_ARENA": "the arena is too small",
    "BAD_INDEX": "a label or index in the data is out of range",
}


@dataclass(frozen=True)
class Library:
    name: str
    plan: Plan
    threads: int

    @property
    def system(self) -> System:
        return system_of(self.plan.platform.system)

    @property
    def static(self) -> str:
        return f"lib{self.name}.a"

    @property
    def shared(self) -> str:
        return self.system.shared_library.format(self.name)

    @property
    def link_flags(self) -> list[str]:
        return [flag.format(self.shared) for flag in (*self.system.naming, *self.system.staying_loaded)]


def _quoted(text: str) -> str:
    """A C string that is as harmless inside a comment."""
    data = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb"[^\w ,./:()+=-]", lambda found: b"\\%03o" % ord(found[0]), data).decode() + '"'


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = _quoted
    return environment


def render_sources(library: Library, weights: WeightsFile) -> dict[str, str]:
    """By their paths in the folder. The runner and the kernels are the plan's own, under the library's names."""
    name, plan, platform = library.name, library.plan, library.plan.platform
    program = describe_program(plan, weights, library.threads)
    variables = program | {
        "name": name,
        "NAME": name.upper(),
        "title": plan.name or name,
        "target": f"{platform.target}-{library.system.name}",
        "features": {feature: CPUID[feature] for feature in platform.features},
        "machine": platform.machine,
        "needs_zig": needs_zig(platform.machine, library.system, architecture()),
        "system": library.system,
        "threads": library.threads,
        "single_threaded": library.threads == 1,
        "most_threads": MOST_THREADS,
        "alignment": ALIGNMENT,
        "errors": _ERRORS,
        "magic": MAGIC,
        "fingerprint": weights.fingerprint,
        "weights_bytes": weights.size,
        "static": library.static,
        "shared": library.shared,
        "flags": FLAGS,
        "kernel_flags": [f"-m{feature}" for feature in platform.features],
        "link_flags": library.link_flags,
    }

    def render(template: str, **own: object) -> str:
        return _templates().get_template(f"{template}.j2").render(variables, **own)

    files = {f"{name}.h": render("header.h"), "src/runner.c": render("runner.c", source=plan.sources[0])}
    for path in ("main.c", "Makefile", "CMakeLists.txt", "src/library.c", "src/program.h"):
        files[path] = render(Path(path).name)
    for number in program["kernels"]:
        steps = [step for step in plan.main.steps if number in step.libraries]
        files[f"src/kernel_{number}.c"] = render(
            "kernel.c",
            number=number,
            source=plan.sources[number],
            algorithms=dict.fromkeys(step.algorithm for step in steps),
            layers=dict.fromkeys(layer for step in steps for layer in step.layers),
        )
    return files
