"""Running a program on a GPU, where each run from the second on is one launch of a CUDA graph.

A graph keeps its kernels' arguments. So kernels look up the addresses of inputs and outputs in a table on the GPU, and
whatever else changes between runs, such as the learning rate and the random state, is state in the GPU's memory.

Nor can a graph stop at a fault. Instead each kernel of a program that changes state is told where the faults of the
steps before it lie, and does nothing if one is raised.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from demitasse.runtime.executor import Binding, Executor
from demitasse.runtime.gpu import Gpu, Launch
from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.runtime.native import Array
from demitasse.runtime.program import FAULT_FLOATS, Program, Step
from demitasse.support.errors import Error, listed, quoted
from demitasse.support.sizes import Bindings

_MOST_INDEX = 2**31 - 2**20  # kernels count in 32 bits, and may look a tile past the end


class _Filled(NamedTuple):
    launch: Launch
    faults: tuple[int, int]  # the addresses between which those of earlier steps lie
    pointers: Sequence[tuple[int, int, int]]  # a buffer, bytes to add to its address, and floats for the kernel to add


class _Launches:
    """Steps with their sizes filled in. They are captured once they run twice on the same addresses."""

    def __init__(self, gpu: Gpu, steps: Sequence[_Filled], addresses: list[int]) -> None:
        self._gpu, self._steps, self._addresses = gpu, steps, addresses
        self._last: list[int] | None = None
        self._replay: Callable[[], None] | None = None

    def launches(self) -> list[Launch]:
        addresses = self._addresses
        return [
            launch._replace(
                words=[*faults, *(w for i, by, at in pointers for w in (addresses[i] + by, at)), *launch.words]
            )
            for launch, faults, pointers in self._steps
        ]

    def __call__(self) -> None:
        if self._addresses != self._last or not self._steps:
            self._last, self._replay = list(self._addresses), None
            self._gpu.launch(self.launches())
        else:
            self._replay = self._replay or self._gpu.capture(self.launches())
            self._replay()


def check_buffer_sizes(program: Program, size: Bindings) -> None:
    for buffer in program.buffers:
        if size(buffer.bytes) // 4 > _MOST_INDEX:
            raise Error(f"{quoted(buffer.name)} has more than the {_MOST_INDEX:,} elements that a GPU can take")


class GpuExecutor(Executor):
    def __init__(self, program: Program, libraries: Sequence[bytes], gpu: Gpu, fixed: NamedArrays) -> None:
        """`fixed` has the program's parameters and prepared weights."""
        super().__init__(program, 1, checks_early=False)  # which would cut the graph, and wait, at each loss
        self._gpu, buffers = gpu, list(enumerate(program.buffers))
        self._kernels = {step.kernel: gpu.load(libraries[step.kernel]) for step in program.steps}
        self._parameters, self._prepared = (
            {i: fixed.memories[b.name] for i, b in buffers if b.kind == kind} for kind in ("parameter", "prepared")
        )
        self._ends = [index for index, buffer in buffers if buffer.kind in ("input", "output")]
        self._table, self._in_table = gpu.allocate(2 * len(self._ends), "a table of addresses"), list[int]()
        self._faults = Memory("faults", np.zeros((len(self._fault_buffers), FAULT_FLOATS), np.float32))
        self._earlier_faults = {
            id(step): [index for index in self._fault_buffers if program.buffers[index].first < number]
            for number, step in enumerate(program.steps)
            if program.changes_state
        }
        self._staged = {index: Memory(program.buffers[index].name) for index in self._ends}  # for the host's arrays
        self._lent: object = None  # the caller's arrays, which the last run may still be reading

    @contextmanager
    def _quoting_size(self, size: Callable[[], Bindings]) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if "out of memory" not in str(error):
                raise
            arena = self.program.arena_layout(size())[1]
            others = sum(size()(buffer.bytes) for buffer in self.program.buffers if buffer.kind != "arena")
            raise Error(
                f"{error}; the whole plan takes {arena + others:,} bytes, {arena:,} of them for its arena, "
                "which a smaller batch shrinks"
            ) from None

    def _reserve(self, arena_bytes: int, size: Bindings) -> None:
        with self._quoting_size(lambda: size):
            self._arena = self._gpu.allocate(0, "the arena")  # so that the old one is freed first
            self._arena = self._gpu.allocate(arena_bytes // 4, "the arena")

    def _pointers(self, offsets: Mapping[int, int], size: Bindings) -> list[int]:
        check_buffer_sizes(self.program, size)
        addresses = [self._arena.ptr + offsets[i] if i in offsets else 0 for i in range(len(self.program.buffers))]
        for slot, index in enumerate(self._ends):
            addresses[index] = self._table.ptr + 8 * slot
        for row, index in enumerate(self._fault_buffers):
            addresses[index] = self._faults.on_gpu(self._gpu) + 4 * FAULT_FLOATS * row
        with self._quoting_size(lambda: size):
            for index, memory in self._prepared.items():  # only the GPU changes these, so they stay where they are
                addresses[index] = memory.on_gpu(self._gpu)
        return addresses

    def _stretch(self, steps: Sequence[Step], size: Bindings, pointers: list[int]) -> _Launches:
        filled = []
        for step in steps:
            kernel, words = self._kernels[step.kernel], size.shape(step.sizes)
            launch = Launch(kernel, size(step.tasks), step.block_threads, words, step.starts_early)
            if max(launch.blocks, *launch.words) > _MOST_INDEX:  # the arguments that take 64 bits are negative
                raise Error(f"layer {listed(step.layers)}: it counts past {_MOST_INDEX:,}, which a GPU cannot")
            if launch.blocks:
                earlier = [pointers[index] for index in self._earlier_faults.get(id(step), ())]
                faults = (earlier[0], earlier[-1] + 4 * FAULT_FLOATS) if earlier else (0, 0)
                places = [(i, 0, size(at)) if i in self._ends else (i, 4 * size(at), 0) for i, at in step.pointers]
                filled.append(_Filled(launch, faults, places))
        return _Launches(self._gpu, filled, pointers)

    def _time_steps(self, steps: Sequence[Step], size: Bindings, pointers: list[int]) -> list[float]:
        """On the GPU's own clock, since most kernels take less time than waiting for one does."""
        seconds = iter(self._gpu.time(self._stretch(steps, size, pointers).launches()))
        return [next(seconds) if size(step.tasks) else 0 for step in steps]

    def _first_float(self, pointer: int) -> float:
        self._gpu.read(pointer, first := np.empty(1, np.float32))
        return float(first[0])

    def _take_faults(self) -> Array | None:
        self._faults.changed_on_gpu()
        if not self._faults.read().view(np.int32).any():
            return None
        faults = self._faults.read().copy()
        self._faults.clear()
        return faults

    def finish(self) -> None:
        self._gpu.finish()

    def _start(
        self, binding: Binding, ends: Mapping[int, int], state: NamedArrays, only: Sequence[Step] | None = None
    ) -> dict[str, tuple[int, ...]]:
        gpu, addresses = self._gpu, binding.pointers
        if (table := [ends[index] for index in self._ends]) != self._in_table:
            gpu.write(self._table.ptr, np.array(table, np.int64).view(np.float32))
            self._in_table = table
        used = self._parameters if only is None else {index for step in only for index, _ in step.pointers}
        for index, memory in self._parameters.items():
            if index in used:
                addresses[index] = memory.on_gpu(gpu)
        for index, name, shape in binding.state:
            addresses[index] = state.sized(name, shape).on_gpu(gpu)
        shapes = self._run_steps(binding, only)
        for index, name, _ in binding.state:
            if self.program.buffers[index].is_result:
                state.memories[name].changed_on_gpu()
        return shapes

    def run_into(
        self,
        binding: Binding,
        inputs: Mapping[str, Memory],
        outputs: Mapping[str, Memory],
        state: NamedArrays,
        only: Sequence[Step] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> None:
        with self._quoting_size(lambda: Bindings(binding.symbols)):
            ends = {index: inputs[name].on_gpu(self._gpu) for index, name in self._inputs}
            for index, name, shape in binding.outputs:
                ends[index] = outputs[name].reshape(shape).on_gpu(self._gpu, filled=only is not None)
            shapes = self._start(binding, ends, state, only)
            if meanwhile:
                meanwhile()
        for _, name, shape in binding.outputs:
            outputs[name].reshape(shapes.get(name, shape)).changed_on_gpu()
        self._raise_faults()

    def run(self, binding: Binding, inputs: Mapping[str, Any], state: NamedArrays) -> dict[str, Any]:
        """If any input is a CuPy array, so are the outputs, and nothing is copied for those or waited for."""
        gpu, ends, results = self._gpu, {}, dict[str, Any]()
        stays = any(not isinstance(inputs[name], np.ndarray) for _, name in self._inputs)
        with self._quoting_size(lambda: Bindings(binding.symbols)):
            for index, name in self._inputs:
                if isinstance(array := inputs[name], np.ndarray):
                    self._staged[index].adopt(array)
                ends[index] = self._staged[index].on_gpu(gpu) if isinstance(array, np.ndarray) else array.data.ptr
            if not stays:
                for index, _, shape in binding.outputs:
                    ends[index] = self._staged[index].reshape(shape).on_gpu(gpu, filled=False)
                shapes = self._start(binding, ends, state)
                for index, name, shape in binding.outputs:
                    results[name] = np.empty(shapes.get(name, shape), np.float32)
                    gpu.read(ends[index], results[name])
            else:
                results = {name: gpu.new_array(shape, quoted(name)) for _, name, shape in binding.outputs}
                ends |= {index: results[name].data.ptr for index, name, _ in binding.outputs}
                shapes = gpu.for_caller(lambda: self._start(binding, ends, state))
                results |= {name: gpu.new_array(shape, name, results[name].data) for name, shape in shapes.items()}
                self._lent = inputs
        self._raise_faults()
        return results
