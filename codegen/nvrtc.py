"""Compiling CUDA with NVIDIA's run-time compiler, which needs neither a GPU nor a driver."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from demitasse.support.errors import Error, listed

_FLAGS = ("--std=c++17", "--ftz=true", "--disable-warnings", "--ptxas-options=--verbose")


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise Error(f"compiling for a GPU needs NVRTC, which demitasse's `cuda` extra installs: {error}") from None
    return nvrtc


@dataclass(frozen=True)
class Nvrtc:
    target: str

    @property
    def identity(self) -> str:
        return f"nvrtc {_library().nvrtcVersion()[1:]} {self.target} {_FLAGS}"

    def build(self, source: str) -> bytes:
        """The cubin that `source` compiles to."""
        return self.build_with_log(source)[0]

    def build_with_log(self, source: str) -> tuple[bytes, str]:
        """The log says how many registers the kernel uses and spills."""
        nvrtc = _library()
        known = [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]
        if self.target not in known:
            raise Error(f"this NVRTC cannot compile for {self.target}; it knows {listed(known)}")
        architecture = self.target + "a" * ("wgmma." in source)  # what later generations lack
        flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *_FLAGS)]
        program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])[1]
        try:
            (failure,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            if failure:
                raise Error(f"NVRTC failed:\n{log[:-1].decode()[:2000]}".rstrip())
            nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
            return bytes(cubin), log[:-1].decode()
        finally:
            nvrtc.nvrtcDestroyProgram(program)
