"""Finding a C compiler and running it."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from demitasse.codegen.cache import user_caches
from demitasse.codegen.nvrtc import Nvrtc
from demitasse.codegen.systems import System, system_of
from demitasse.codegen.targets import Target
from demitasse.support.errors import Error

# Never -ffast-math: it changes results, and the floating-point mode of the whole process.
# Without -fno-tree-ter, gcc reorders a register tile's sums until they spill.
CODE_FLAGS = ("-O2", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-fno-stack-protector", "-fno-tree-ter", "-w")
HOST_SYSTEM = system_of(sys.platform)


_running: dict[int, "subprocess.Popen[str]"] = {}  # by the thread that waits for it


def stop_tool(thread: int) -> None:
    """End whatever that thread has started, with its own children."""
    if (process := _running.get(thread)) and process.returncode is None:
        with suppress(OSError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)


@cache
def _spare_cache() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="demitasse-", ignore_cleanup_errors=True)


def _zig_settings(folder: str) -> dict[str, str]:
    """What zig caches of our code goes away with `folder`. Its lasting cache gets only each target's C library.

    It fails or hangs without one that it can write, which a read-only home denies it.
    """
    settings = {"ZIG_LOCAL_CACHE_DIR": os.path.join(folder, "zig-cache")}
    usual = Path(os.environ.get("ZIG_GLOBAL_CACHE_DIR") or user_caches() / "zig")
    with suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
        if os.access(usual, os.W_OK):
            return settings
    return settings | {"ZIG_GLOBAL_CACHE_DIR": _spare_cache().name}


def _run(command: Sequence[str], folder: str) -> tuple[int, str]:
    """In a session of its own, so that a terminal's Ctrl-C, which only asks a solver to stop, spares it."""
    settings = {"TMPDIR": folder} | (_zig_settings(folder) if Path(command[0]).stem == "zig" else {})
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        _running[thread := threading.get_ident()] = process
        try:
            printed = process.communicate()[0]
        finally:
            stop_tool(thread)
            del _running[thread]
    return process.returncode, printed


def run_tool(command: Sequence[str], files: Mapping[str, bytes], product: str) -> bytes:
    """Run a compiler, linker or archiver in a folder of these files, and return the one that it makes."""
    try:
        with tempfile.TemporaryDirectory(prefix="demitasse-") as folder:
            for name, contents in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(contents)
            status, complaints = _run(command, folder)
            if status:
                raise Error(f"the C compiler failed: {shlex.join(command)}\n{complaints[:2000]}".rstrip())
            return Path(folder, product).read_bytes()
    except OSError as error:
        raise Error(f"cannot run the C compiler's {command[0]}: {error}") from None


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    instructions: tuple[str, ...]  # the flags that allow the target's
    archiver: tuple[str, ...]
    system: System

    @property
    def identity(self) -> str:
        """Changes when the compiler does, without running it."""
        status = os.stat(self.compiler[0])
        return f"{self.compiler} {self.instructions} {CODE_FLAGS} {status.st_size} {status.st_mtime_ns}"

    def build(self, source: str) -> bytes:
        """The shared library that `source` compiles to."""
        # Linking is a third of the time for a small kernel, and the process has the C library already.
        libraries = self.system.threading if "<pthread.h>" in source else ["-nostdlib"] * (self.system.name == "linux")
        product = self.system.shared_library.format("kernel")
        flags = [*CODE_FLAGS, *self.instructions, "-pipe", "-shared", "-s"]
        command = [*self.compiler, *flags, "kernel.c", "-o", product, *libraries]
        return run_tool(command, {"kernel.c": source.encode()}, product)


def needs_zig(machine: str, system: System, host_machine: str) -> bool:
    """The usual compiler builds only for its own machine. On Windows, gcc does not align vectors on the stack."""
    return (machine, system) != (host_machine, HOST_SYSTEM) or system.name == "windows"


def c_toolchain(machine: str, features: Sequence[str], system: System, host_machine: str) -> Toolchain:
    """The compiler that CC names, else the system's, else ziglang's, which alone builds for other machines."""
    is_native = (machine, system) == (host_machine, HOST_SYSTEM)
    if is_native:
        chosen = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
        usual = [] if needs_zig(machine, system, host_machine) else [["cc"], ["gcc"], ["clang"]]
        for name, *options in [chosen] if chosen else usual:
            if path := shutil.which(name):
                instructions = tuple(f"-m{feature}" for feature in features)
                return Toolchain((os.path.abspath(path), *options), instructions, (os.environ.get("AR", "ar"),), system)
        if chosen:
            raise Error(f"CC names the compiler {chosen[0]}, which was not found")
    package = importlib.util.find_spec("ziglang")
    zig = package and package.origin and shutil.which("zig", path=os.path.dirname(package.origin))
    if not zig:
        need = "no C compiler was found" if is_native else f"building for {machine} {system.name} needs ziglang"
        raise Error(f"{need}; `pip install ziglang` (demitasse's `cc` extra) provides one")
    compiler = (zig, "cc", "-target", f"{machine}-{system.triple}")
    return Toolchain(compiler, ("-mcpu=" + "+".join(["baseline", *features]),), (zig, "ar"), system)


def find_toolchain(target: Target, host_machine: str, system: System = HOST_SYSTEM) -> Toolchain | Nvrtc:
    return Nvrtc(target.name) if target.is_gpu else c_toolchain(target.machine, target.features, system, host_machine)
