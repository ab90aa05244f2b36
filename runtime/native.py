"""Loading machine code, and memory to run it on."""

import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from numpy.typing import NDArray

from demitasse.runtime.program import ALIGNMENT
from demitasse.support.errors import Error

Array = NDArray[np.float32]

ffi = cffi.FFI()
ffi.cdef("void kernel(void); void run(const long long *, long long, float *const *, long long);")

# Libraries are never unloaded: the runner's threads outlive any net, and kernels are small and shared between nets.
_loaded: dict[bytes, Any] = {}
_loading = threading.Lock()


def load_libraries(codes: Sequence[bytes]) -> list[Any]:
    with _loading:
        if missing := [code for code in dict.fromkeys(codes) if code not in _loaded]:
            try:
                with tempfile.TemporaryDirectory(prefix="demitasse-", ignore_cleanup_errors=True) as folder:
                    for code in missing:
                        path = Path(folder, f"{os.getpid()}-{len(_loaded)}.so")  # a path once loaded gives the old code
                        path.write_bytes(code)
                        _loaded[code] = ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_LOCAL)
            except OSError as error:
                raise Error(f"cannot load compiled code: {error}; TMPDIR must name a folder that allows it") from None
        return [_loaded[code] for code in codes]


def allocate(floats: int, purpose: str) -> Array:
    """Uninitialised memory that starts on a cache line."""
    try:
        block = np.empty(floats + ALIGNMENT // 4, np.float32)
    except (MemoryError, ValueError):
        raise Error(f"out of memory: {purpose} needs {4 * floats:,} bytes") from None
    start = -block.ctypes.data % ALIGNMENT // 4
    return block[start : start + floats]
