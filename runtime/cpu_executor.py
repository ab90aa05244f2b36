"""Running a program on the CPU, where a run is one call into C unless it is long."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from demitasse.runtime.executor import Binding, Executor, Stretch
from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.runtime.native import Array, allocate, ffi, load_functions
from demitasse.runtime.program import FAULT_FLOATS, Program, Step
from demitasse.support.sizes import Bindings

_FLOATS = ffi.typeof("float[]")
_SMALL_ARENA = 16 << 20  # bytes: its runs are short, so a new size need not pay for counting their work
_OPERATIONS_PER_CALL = 2 * 10**10  # about a tenth of a second
_OPERATIONS_PER_BYTE = 10  # in the time that memory takes to move one


class CpuExecutor(Executor):
    def __init__(self, program: Program, libraries: Sequence[bytes], threads: int, fixed: NamedArrays) -> None:
        """`libraries` start with the runner. `fixed` has the program's parameters and prepared weights."""
        super().__init__(program, threads, checks_early=True)
        self._run, self._kernels = load_functions(libraries)
        self._faults = np.zeros((len(self._fault_buffers), FAULT_FLOATS), np.float32)
        self._fixed = dict(zip(self._fault_buffers, self._faults, strict=True)) | {
            index: fixed.memories[buffer.name].read()
            for index, buffer in enumerate(program.buffers)
            if buffer.kind in ("parameter", "prepared")
        }

    def _reserve(self, arena_bytes: int, size: Bindings) -> None:
        self._arena = allocate(0, "the arena")  # so that the old one is freed first
        self._arena = allocate(arena_bytes // 4, "the arena")

    def _pointers(self, offsets: Mapping[int, int], size: Bindings) -> Any:
        pointers = ffi.new("float *[]", len(self.program.buffers))
        arena = ffi.from_buffer(_FLOATS, self._arena)
        for index, offset in offsets.items():
            pointers[index] = arena + offset // 4
        for index, array in self._fixed.items():
            pointers[index] = ffi.from_buffer(_FLOATS, array)
        return pointers

    def _stretch(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> Stretch:
        # Python answers Ctrl-C only between calls. A program that changes state is never left half done.
        if self._arena_bytes < _SMALL_ARENA or self.program.changes_state:
            return self._call(steps, size, pointers)
        work = accumulate(size(step.operations) + _OPERATIONS_PER_BYTE * size(step.traffic) for step in steps)
        pieces = groupby(zip(work, steps, strict=True), lambda pair: pair[0] // _OPERATIONS_PER_CALL)
        calls = [self._call([step for _, step in piece], size, pointers) for _, piece in pieces]

        def run() -> None:
            for call in calls:
                call()

        return run

    def _call(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> Stretch:
        words: list[int] = []
        most = 1
        for step in steps:
            tasks = size(step.tasks)
            most = max(most, tasks)
            words += self._kernels[step.kernel - 1], tasks, step.words
            for buffer, offset in step.pointers:
                words += buffer, size(offset)
            words += map(size, step.sizes)
            words += (self._kernels[number - 1] for number in step.calls)
        return partial(self._run, ffi.new("long long[]", words), len(steps), pointers, min(most, self.threads))

    def _time_steps(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> list[float]:
        alone = [self._call([step], size, pointers) for step in steps]
        times = [time.perf_counter()]
        for run in alone:
            run()
            times.append(time.perf_counter())
        return [later - earlier for earlier, later in pairwise(times)]

    def _first_float(self, pointer: Any) -> float:
        return float(pointer[0])

    def _take_faults(self) -> Array | None:
        if not any(self._faults.data.cast("B")):
            return None
        faults = self._faults.copy()
        self._faults[...] = 0
        return faults

    def finish(self) -> None:
        pass

    def _run_on(
        self,
        binding: Binding,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        state: NamedArrays,
        only: Sequence[Step] | None = None,
    ) -> dict[str, tuple[int, ...]]:
        pointers = binding.pointers
        for index, name in self._inputs:
            pointers[index] = ffi.from_buffer(_FLOATS, inputs[name])
        for index, name, _ in binding.outputs:
            pointers[index] = ffi.from_buffer(_FLOATS, outputs[name])
        for index, name, shape in binding.state:
            pointers[index] = ffi.from_buffer(_FLOATS, state.sized(name, shape).array)
        shapes = self._run_steps(binding, only)
        self._raise_faults()
        return shapes

    def run(self, binding: Binding, inputs: Mapping[str, Array], state: NamedArrays) -> dict[str, Array]:
        results = {name: np.empty(shape, np.float32) for _, name, shape in binding.outputs}
        for name, shape in self._run_on(binding, inputs, results, state).items():
            results[name] = results[name].reshape(-1)[: math.prod(shape)].reshape(shape)
        return results

    def run_into(
        self,
        binding: Binding,
        inputs: Mapping[str, Memory],
        outputs: Mapping[str, Memory],
        state: NamedArrays,
        only: Sequence[Step] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> None:
        given = {name: memory.read() for name, memory in inputs.items()}
        results = {name: outputs[name].reshape(shape).array for _, name, shape in binding.outputs}
        for name, shape in self._run_on(binding, given, results, state, only).items():
            outputs[name].reshape(shape)
