"""A GPU made of the CPU: it runs the very CUDA source that a real one would get, under the real executor.

Only CuPy and NVRTC are replaced. `cupy.py` has memory, streams and graphs; `compiler.py` builds a kernel with g++ over
`device.h`, which has CUDA's built-ins; `threads.cpp` runs a block's threads as fibers; `nccl.py` joins processes.
"""

from demitasse.codegen.nvrtc import Nvrtc
from demitasse.runtime import gpu
from emulator import compiler, cupy, nccl


def install(replace=setattr):
    replace(gpu, "_cupy", lambda: cupy)
    replace(gpu, "_driver", lambda: cupy.driver)
    replace(gpu, "_nccl", lambda: nccl)
    replace(Nvrtc, "identity", compiler.IDENTITY)
    replace(Nvrtc, "build", lambda self, source: compiler.build(source))
    gpu.open_gpu.cache_clear()
