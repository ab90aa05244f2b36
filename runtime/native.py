"""Loading machine code, and memory to run it on."""

import ctypes
import hashlib
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import _cffi_backend
import numpy as np
from numpy.typing import NDArray

from demitasse.runtime.locks import new_lock
from demitasse.runtime.program import ALIGNMENT
from demitasse.support.errors import Error
from demitasse.support.files import replacing

Array = NDArray[np.float32]

# The half of cffi that its precompiled modules use. Its parser of declarations would double the time to load a plan.
_backend: Any = _cffi_backend
ffi = _backend.FFI()

# Libraries are never unloaded: the runner's threads outlive any net, and kernels are small and shared between nets.
_loaded: dict[bytes, Any] = {}
_loading = new_lock()


def _code_folder() -> AbstractContextManager[str]:
    if sys.platform == "win32":  # which cannot delete a loaded library; so a user's processes all reuse one folder
        folder = Path(tempfile.gettempdir(), "demitasse-code")
        folder.mkdir(exist_ok=True)
        return nullcontext(str(folder))
    return tempfile.TemporaryDirectory(prefix="demitasse-", ignore_cleanup_errors=True)


def _file_of(code: bytes, folder: str) -> Path:
    """Named after its contents, because a path once loaded gives the old code."""
    path = Path(folder, f"{hashlib.sha256(code).hexdigest()[:32]}.so")
    if not (path.exists() and path.read_bytes() == code):
        try:
            with replacing(path, durable=False) as file:
                file.write(code)
        except Error:
            if not (path.exists() and path.read_bytes() == code):  # another process may have just loaded it
                raise
    return path


def _load(codes: Sequence[bytes]) -> None:
    with _loading:
        if missing := [code for code in dict.fromkeys(codes) if code not in _loaded]:
            try:
                with _code_folder() as folder:
                    for code in missing:
                        path = str(_file_of(code, folder))
                        _loaded[code] = _backend.load_library(path, ffi.RTLD_NOW | ffi.RTLD_LOCAL)
                        # cffi closes its handle as Python exits, when a worker may be in this code. ctypes never does.
                        ctypes.CDLL(path)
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
