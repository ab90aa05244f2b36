"""Finding a C compiler and running it."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from demitasse.codegen.nvrtc import Nvrtc
from demitasse.codegen.targets import Target
from demitasse.support.errors import Error

# Never -ffast-math: it changes results, and the floating-point mode of the whole process.
# Without -fno-tree-ter, gcc reorders a register tile's sums until they spill.
_FLAGS = (
    "-O2",
    "-fPIC",
    "-shared",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-stack-protector",
    "-fno-tree-ter",
    "-w",
    "-s",
)
_ZIG_SYSTEMS = {"linux": "linux-gnu", "darwin": "macos"}


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]

    @property
    def identity(self) -> str:
        """Changes when the compiler does, without running it."""
        status = os.stat(self.command[0])
        return f"{self.command} {status.st_size} {status.st_mtime_ns}"

    def build(self, source: str) -> bytes:
        """The shared library that `source` compiles to."""
        # Linking is a third of the time for a small kernel, and the process has the C library already.
        libraries = ["-pthread"] if "<pthread.h>" in source else ["-nostdlib"] * (sys.platform == "linux")
        try:
            with tempfile.TemporaryDirectory(prefix="demitasse-") as folder:
                Path(folder, "kernel.c").write_text(source)
                command = [*self.command, "kernel.c", "-o", "kernel.so", *libraries]
                # In a session of its own, so that a terminal's Ctrl-C, which only asks a solver to stop, spares it.
                done = subprocess.run(
                    command, cwd=folder, capture_output=True, text=True, errors="replace", start_new_session=True
                )
                if done.returncode:
                    raise Error(f"the C compiler failed: {shlex.join(command)}\n{done.stderr[:2000]}".rstrip())
                return Path(folder, "kernel.so").read_bytes()
        except OSError as error:
            raise Error(f"cannot run the C compiler {self.command[0]}: {error}") from None


def find_toolchain(target: Target, host_machine: str) -> Toolchain | Nvrtc:
    """The compiler that CC names, else the system's, else ziglang's, which alone builds for other machines."""
    if target.is_gpu:
        return Nvrtc(target.name)
    if target.machine == host_machine:
        chosen = shlex.split(os.environ.get("CC", ""))
        for name, *options in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
            if path := shutil.which(name):
                return Toolchain((os.path.abspath(path), *options, *_FLAGS, *(f"-m{f}" for f in target.features)))
        if chosen:
            raise Error(f"CC names the compiler {chosen[0]}, which was not found")
    package = importlib.util.find_spec("ziglang")
    zig = package and package.origin and shutil.which("zig", path=os.path.dirname(package.origin))
    if not zig:
        need = (
            "no C compiler was found" if target.machine == host_machine else f"building for {target.name} needs ziglang"
        )
        raise Error(f"{need}; `pip install ziglang` (demitasse's `cc` extra) provides one")
    triple = f"{target.machine}-{_ZIG_SYSTEMS.get(sys.platform, sys.platform)}"
    return Toolchain((zig, "cc", "-target", triple, "-mcpu=" + "+".join(["baseline", *target.features]), *_FLAGS))
