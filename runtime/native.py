"""Loading machine code, and memory to run it on."""

import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import _cffi_backend
import numpy as np
from numpy.typing import NDArray

from demitasse.runtime.program import ALIGNMENT
from demitasse.support.errors import Error

Array = NDArray[np.float32]

# The half of cffi that its precompiled modules use. Its parser of declarations would double the time to load a plan.
_backend: Any = _cffi_backend
ffi = _backend.FFI()

# Libraries are never unloaded: the runner's threads outlive any net, and kernels are small and shared between nets.
_loaded: dict[bytes, Any] = {}
_loading = threading.Lock()


def _load(codes: Sequence[bytes]) -> None:
    with _loading:
        if missing := [code for code in dict.fromkeys(codes) if code not in _loaded]:
            try:
                with tempfile.TemporaryDirectory(prefix="demitasse-", ignore_cleanup_errors=True) as folder:
                    for code in missing:
                        path = Path(folder, f"{os.getpid()}-{len(_loaded)}.so")  # a path once loaded gives the old code
                        path.write_bytes(code)
                        _loaded[code] = _backend.load_library(str(path), ffi.RTLD_NOW | ffi.RTLD_LOCAL)
            except OSError as error:
                raise Error(f"cannot load compiled code: {error}; TMPDIR must name a folder that allows it") from None


def load_function(code: bytes, name: str, signature: str) -> Any:
    _load([code])
    return _loaded[code].load_function(ffi.typeof(signature), name)


def load_functions(codes: Sequence[bytes]) -> tuple[Any, list[int]]:
    """The runner in the first library, and the address of the kernel in each of the others."""
    _load(codes)
    runner = ffi.typeof("void (*)(const long long *, long long, float *const *, long long)")
    kernels = (_loaded[code].load_function(ffi.typeof("void (*)(void)"), "kernel") for code in codes[1:])
    return _loaded[codes[0]].load_function(runner, "run"), [int(ffi.cast("uintptr_t", kernel)) for kernel in kernels]


def allocate(floats: int, purpose: str) -> Array:
    """Uninitialised memory that starts on a cache line."""
    try:
        block = np.empty(floats + ALIGNMENT // 4, np.float32)
    except (MemoryError, ValueError):
        raise Error(f"out of memory: {purpose} needs {4 * floats:,} bytes") from None
    start = -block.ctypes.data % ALIGNMENT // 4
    return block[start : start + floats]
