"""Measuring this machine's limits: its arithmetic, and its bandwidth for each amount of memory."""

import time
from dataclasses import dataclass

import numpy as np

from demitasse.codegen.emit import runner_source, templates
from demitasse.codegen.libraries import build_libraries
from demitasse.codegen.targets import Target
from demitasse.codegen.toolchain import find_toolchain
from demitasse.runtime import machine
from demitasse.runtime.native import allocate, ffi, load_functions

_SUMS = 12  # in flight: enough to hide their latency, and within any target's registers
_FOOTPRINTS = [9 << shift for shift in range(15, 26)]  # bytes, up to 300 MB; not powers of two, as caches are
_MULTIPLY_ADDS = 2**19  # rounds in one trial
_READ = 2**26  # bytes in one trial
_TRIALS = 5


@dataclass(frozen=True)
class Roofline:
    """Per second, with all the threads at work."""

    operations: float
    bandwidths: list[float]  # bytes, for each of _FOOTPRINTS

    def bandwidth(self, footprint: int) -> float:
        """For memory that is read again after this many bytes."""
        return float(np.interp(np.log(max(footprint, 1)), np.log(_FOOTPRINTS), self.bandwidths))


def measure_roofline(target: Target, threads: int) -> Roofline:
    sources = [runner_source(), templates().get_template("roofline.j2").render(target=target, sums=_SUMS)]
    built = build_libraries(sources, find_toolchain(target, machine.architecture()), machine.usable_cores())
    run, (kernel,) = load_functions([built[source] for source in sources])
    arrays = allocate(_FOOTPRINTS[-1] // 4, "measuring bandwidth"), allocate(threads * target.lanes, "its results")
    arrays[0][...] = 0
    buffers = ffi.new("float *[]", [ffi.from_buffer("float[]", array) for array in arrays])

    def per_second(repeats: int, floats: int) -> float:
        table, seconds = ffi.new("long long[]", [kernel, threads, 2, repeats, floats]), []
        for _ in range(_TRIALS):
            started = time.perf_counter()
            run(table, 1, buffers, threads)
            seconds.append(time.perf_counter() - started)
        return repeats * threads / min(seconds)

    shares = [max(footprint // (threads * 32 * target.lanes), 1) * 8 * target.lanes for footprint in _FOOTPRINTS]
    return Roofline(
        per_second(_MULTIPLY_ADDS, 0) * 2 * _SUMS * target.lanes,
        [4 * floats * per_second(max(_READ // (4 * floats * threads), 1), floats) for floats in shares],
    )
