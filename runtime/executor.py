"""Running one program on the CPU: its table of steps is filled in once per input size, then each run is one C call."""

import math
import time
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demitasse.runtime.native import Array, allocate, ffi, load_functions
from demitasse.runtime.program import Program, Step
from demitasse.support.errors import Error, listed
from demitasse.support.sizes import Bindings, symbols

_FLOATS = ffi.typeof("float[]")
_MOST_BINDINGS = 64  # input sizes whose tables are kept

Shapes = tuple[tuple[int, ...], ...]  # of the inputs, in the program's order


class IndexFault(Error):
    """The data held an index that is out of range."""

    def __init__(self, message: str, index: float = math.nan) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Binding:
    """A program with its sizes filled in."""

    symbols: dict[str, int]
    table: Any
    threads: int
    pointers: Any
    outputs: list[tuple[int, str, tuple[int, ...]]]  # buffer, name and shape
    state: list[tuple[int, str, tuple[int, ...]]]


class Executor:
    """Not safe for two threads at once: it has one arena."""

    def __init__(self, program: Program, libraries: Sequence[bytes], threads: int, fixed: Mapping[str, Array]) -> None:
        """`libraries` start with the runner. `fixed` has the program's parameters and prepared weights."""
        self.program, self.threads = program, threads
        self._run, self._kernels = load_functions(libraries)
        self._inputs = [(index, buffer.name) for index, buffer in enumerate(program.buffers) if buffer.kind == "input"]
        self._faults = {
            i: np.zeros(3, np.float32) for i, buffer in enumerate(program.buffers) if buffer.kind == "fault"
        }
        self._fixed = self._faults | {
            i: fixed[buffer.name]
            for i, buffer in enumerate(program.buffers)
            if buffer.kind in ("parameter", "prepared")
        }
        self._arena = allocate(0, "the arena")
        self._bindings: dict[Shapes, Binding] = {}
        self.step_seconds: list[float] | None = None  # while set, each step is run alone and its time added here

    def _sizes(self, shapes: Shapes) -> tuple[dict[str, int], Bindings]:
        named = {name: shape for (_, name), shape in zip(self._inputs, shapes, strict=True)}
        values = self.program.symbols_for(named, self.threads)
        size = Bindings(values)
        self._check_guards(size, unknown={count.symbol for count in self.program.counts})
        return values, size

    def takes(self, shapes: Shapes) -> bool:
        try:
            self._sizes(shapes)
        except Error:
            return False
        return True

    def bind(self, shapes: Shapes) -> Binding:
        """Raises Error if the program cannot take inputs of these shapes."""
        if binding := self._bindings.get(shapes):
            return binding
        program, (values, size) = self.program, self._sizes(shapes)
        offsets, arena_bytes = program.arena_layout(size)
        if arena_bytes > self._arena.nbytes:
            self._bindings.clear()
            self._arena = allocate(0, "the arena")  # so that the old one is freed first
            self._arena = allocate(arena_bytes // 4, "the arena")
        if len(self._bindings) >= _MOST_BINDINGS:
            del self._bindings[next(iter(self._bindings))]
        pointers = ffi.new("float *[]", len(program.buffers))
        arena = ffi.from_buffer(_FLOATS, self._arena)
        for index, offset in offsets.items():
            pointers[index] = arena + offset // 4
        for index, array in self._fixed.items():
            pointers[index] = ffi.from_buffer(_FLOATS, array)
        outputs, state = (
            [
                (i, buffer.name, size.shape(buffer.shape))
                for i, buffer in enumerate(program.buffers)
                if buffer.kind == kind
            ]
            for kind in ("output", "state")
        )
        binding = self._bindings[shapes] = Binding(values, *self._table(program.steps, size), pointers, outputs, state)
        return binding

    def _check_guards(self, size: Bindings, unknown: set[str]) -> None:
        for guard in self.program.guards:
            if (violation := guard.violation(size)) and unknown.isdisjoint(symbols(guard.left - guard.right)):
                raise Error(violation)

    def _table(self, steps: Iterable[Step], size: Bindings) -> tuple[Any, int]:
        """The runner's table, and how many threads it can keep busy."""
        words: list[int] = []
        most = 1
        for step in steps:
            tasks = size(step.tasks)
            most = max(most, tasks)
            words += self._kernels[step.kernel - 1], tasks, 2 * len(step.pointers) + len(step.sizes)
            for buffer, offset in step.pointers:
                words += buffer, size(offset)
            words += map(size, step.sizes)
        return ffi.new("long long[]", words), min(most, self.threads)

    def run(
        self,
        binding: Binding,
        inputs: Mapping[str, Array],
        state: MutableMapping[str, Array],
        outputs: Mapping[str, Array] | None = None,
        only: Sequence[Step] | None = None,
    ) -> dict[str, Array]:
        """Arrays must be contiguous float32. Outputs are new ones unless given, with the binding's shapes.

        State that is missing, or was made for other shapes, starts as zeros.
        """
        pointers, results = binding.pointers, {}
        for index, name in self._inputs:
            pointers[index] = ffi.from_buffer(_FLOATS, inputs[name])
        for index, name, shape in binding.outputs:
            results[name] = np.empty(shape, np.float32) if outputs is None else outputs[name]
            pointers[index] = ffi.from_buffer(_FLOATS, results[name])
        for index, name, shape in binding.state:
            if name not in state or (state[name].shape != shape and state[name].size != math.prod(shape)):
                state[name] = np.zeros(shape, np.float32)
            pointers[index] = ffi.from_buffer(_FLOATS, state[name])
        if only is not None:
            self._run_steps(only, Bindings(binding.symbols), pointers)
        elif self.program.counts:
            results = self._run_counting(binding, results)
        elif self.step_seconds:
            self._run_timed(binding, self.step_seconds)
        else:
            self._run(binding.table, len(self.program.steps), pointers, binding.threads)
        if self._faults:
            self._raise_faults()
        return results

    def _run_steps(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> None:
        table, threads = self._table(steps, size)
        self._run(table, len(steps), pointers, threads)

    def _run_timed(self, binding: Binding, totals: list[float]) -> None:
        size = Bindings(binding.symbols)
        for number, (table, threads) in enumerate([self._table([step], size) for step in self.program.steps]):
            started = time.perf_counter()
            self._run(table, 1, binding.pointers, threads)
            totals[number] += time.perf_counter() - started

    def _run_counting(self, binding: Binding, results: dict[str, Array]) -> dict[str, Array]:
        """Stop after each step that decides a size, and fill in the rest of the table with it."""
        program, values, start = self.program, dict(binding.symbols), 0
        for position, count in enumerate(program.counts):
            self._run_steps(program.steps[start : count.step + 1], Bindings(values), binding.pointers)
            values[count.symbol], start = int(binding.pointers[count.buffer][0]), count.step + 1
            self._check_guards(Bindings(values), unknown={later.symbol for later in program.counts[position + 1 :]})
        size = Bindings(values)
        self._run_steps(program.steps[start:], size, binding.pointers)
        shapes = {name: size.shape(shape) for name, shape in program.shapes("output").items()}
        return {name: results[name].reshape(-1)[: math.prod(shape)].reshape(shape) for name, shape in shapes.items()}

    def _raise_faults(self) -> None:
        raised = [(index, *fault[1:].tolist()) for index, fault in self._faults.items() if fault.view(np.int32)[0]]
        for fault in self._faults.values():
            fault[0] = 0
        for index, found, limit in raised:
            layers = next(step.layers for step in self.program.steps if (index, 0) in step.pointers)
            complaint = f"label or index {found:g} is outside the range 0 to {limit - 1:g}"
            raise IndexFault(f"layer {listed(layers)}: {complaint}", found)
