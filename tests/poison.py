"""Memory in which a kernel's mistakes show: whatever it must not read is NaN, and what it must not write is watched."""

import ctypes
import math
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from demitasse.codegen.libraries import build_libraries
from demitasse.codegen.toolchain import HOST_SYSTEM, c_toolchain
from demitasse.runtime import cpu_executor, machine, native, session
from demitasse.runtime.cpu_executor import CpuExecutor
from demitasse.runtime.program import Step
from demitasse.support.sizes import hints

_MARGIN = 256  # floats on either side of an allocation; a whole number of cache lines
_POISON = 0x7FC0BEEF  # a NaN that no arithmetic on ordinary numbers gives
_MOST_FLOATS = 2**20  # in an arena that is poisoned between steps; only examples have more, and they would crawl
_FILL = f"""
void kernel(const long long *table, unsigned *const *buffers, long long task, long long thread, long long ran) {{
  for (long long i = 0; i < table[2] / 4; i++) buffers[table[0]][i] = {_POISON};
}}
"""
_plain_stretch = CpuExecutor._stretch
_plain_pointers = CpuExecutor._pointers
_process = ctypes.pythonapi
UNDER_ASAN = hasattr(_process, "__asan_init")  # see scripts/sanitize


def _tell_asan(verb, block):
    for margin in (block[:_MARGIN], block[-_MARGIN:]) * UNDER_ASAN:
        _process[f"__asan_{verb}_memory_region"](ctypes.c_void_p(margin.ctypes.data), ctypes.c_size_t(margin.nbytes))


@contextmanager
def poisoned_allocations():
    """Arenas and prepared weights start as NaN, between margins that no kernel may write to.

    Under AddressSanitizer, each buffer has margins of its own, which may not be read either.
    """
    blocks, start = [], session.Session.__init__

    def allocate(floats, purpose):
        block = native.allocate(floats + 2 * _MARGIN, purpose)
        block.view(np.uint32)[:] = _POISON
        blocks.append((purpose, block.view(np.uint32)))
        _tell_asan("poison", block)
        return block[_MARGIN:-_MARGIN]

    def pointers_apart(executor, offsets, size):
        pointers = _plain_pointers(executor, offsets, size)
        for index in offsets:
            buffer = executor.program.buffers[index]
            pointers[index] = native.ffi.cast("float *", allocate(size(buffer.bytes) // 4, buffer.name).ctypes.data)
        return pointers

    def weights_apart(self, plan, threads, prepared=None, gpu=0):
        if prepared is None:
            shapes = {name: hints(shape) for name, shape in plan.prepare.shapes("output").items()}
            prepared = {name: allocate(math.prod(shape), name).reshape(shape) for name, shape in shapes.items()}
        start(self, plan, threads, prepared, gpu)

    changes = [(cpu_executor, "allocate", allocate), (session, "allocate", allocate)]
    changes += [(CpuExecutor, "_pointers", pointers_apart), (session.Session, "__init__", weights_apart)] * UNDER_ASAN
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        yield
    for purpose, block in blocks:
        _tell_asan("unpoison", block)
        assert (np.r_[block[:_MARGIN], block[-_MARGIN:]] == _POISON).all(), f"a kernel wrote outside {purpose}"


@cache
def _fill_address():
    toolchain = c_toolchain(machine.architecture(), (), HOST_SYSTEM, machine.architecture())
    kernel = native.load_function(build_libraries([_FILL], toolchain, 1)[_FILL], "kernel", "void (*)(void)")
    return int(native.ffi.cast("uintptr_t", kernel))


def poisoned_steps(wanted=True):
    """Before each step, one more fills the buffers that have just died. So all of the arena that is dead is NaN."""
    address = _fill_address()

    def stretch(executor, steps, size, pointers):
        if executor._arena.size > _MOST_FLOATS:
            return _plain_stretch(executor, steps, size, pointers)
        if address not in executor._kernels:
            executor._kernels.append(address)
        program, fills = executor.program, {}
        for index, buffer in enumerate(program.buffers):
            if buffer.kind == "arena":
                fill = Step(len(executor._kernels), "poison", (), 1, ((index, 0),), (buffer.bytes,))
                fills.setdefault(id(program.steps[(buffer.last + 1) % len(program.steps)]), []).append(fill)
        return _plain_stretch(executor, [s for step in steps for s in (*fills.get(id(step), ()), step)], size, pointers)

    return patch.object(CpuExecutor, "_stretch", stretch if wanted else _plain_stretch)
