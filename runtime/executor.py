"""Running one program, whatever the device: its sizes are filled in once per input shape, and then it runs whole."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.runtime.native import Array
from demitasse.runtime.program import Program, Step
from demitasse.support.errors import Error, listed
from demitasse.support.sizes import Bindings, symbols

_MOST_BINDINGS = 64  # input sizes whose tables are kept
_MOST_STRETCHES = 1024  # for each, as the counts that the data decides vary

Shapes = tuple[tuple[int, ...], ...]  # of the inputs, in the program's order
Stretch = Callable[[], None]  # runs some steps
Interludes = Mapping[int, Callable[[], object]]  # what to call once so many steps have been started, in rising order


class IndexFault(Error):
    """The data held an index that is out of range."""

    def __init__(self, message: str, index: float = math.nan, limit: float = math.nan) -> None:
        super().__init__(message)
        self.index, self.limit = index, limit


@dataclass(frozen=True)
class Binding:
    """A program with its sizes filled in."""

    symbols: dict[str, int]
    pointers: Any  # the address of each buffer
    outputs: list[tuple[int, str, tuple[int, ...]]]  # buffer, name and shape
    state: list[tuple[int, str, tuple[int, ...]]]
    stretches: dict[tuple[int, ...], Stretch] = field(default_factory=dict)  # by range of steps and counts so far


class Executor(ABC):
    """Not safe for two threads at once: it has one arena."""

    def __init__(self, program: Program, threads: int, checks_early: bool) -> None:
        """If it `checks_early`, it stops at an index that is out of range, before later steps change any state."""
        self.program, self.threads = program, threads
        self._inputs = [(index, buffer.name) for index, buffer in enumerate(program.buffers) if buffer.kind == "input"]
        self._fault_buffers = [index for index, buffer in enumerate(program.buffers) if buffer.kind == "fault"]
        self._pauses, self._whole = program.pauses(checks_early), (0, len(program.steps))
        self._arena_bytes = -1
        self._bindings: dict[Shapes, Binding] = {}
        self.step_seconds: list[float] | None = None  # while set, each step is run alone and its time added here
        self.interludes: Interludes = {}

    @abstractmethod
    def run(self, binding: Binding, inputs: Mapping[str, Array], state: NamedArrays) -> dict[str, Array]:
        """From contiguous float32 arrays to new ones."""

    @abstractmethod
    def run_into(
        self,
        binding: Binding,
        inputs: Mapping[str, Memory],
        outputs: Mapping[str, Memory],
        state: NamedArrays,
        only: Sequence[Step] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> None:
        """The outputs are reshaped. `meanwhile` is called if the device works on its own, once it has started."""

    @abstractmethod
    def _reserve(self, arena_bytes: int, size: Bindings) -> None: ...

    @abstractmethod
    def _pointers(self, offsets: Mapping[int, int], size: Bindings) -> Any: ...

    @abstractmethod
    def _stretch(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> Stretch: ...

    @abstractmethod
    def _time_steps(self, steps: Sequence[Step], size: Bindings, pointers: Any) -> list[float]:
        """Runs them, and returns the seconds that each took."""

    @abstractmethod
    def _first_float(self, pointer: Any) -> float: ...

    @abstractmethod
    def _take_faults(self) -> Array | None:
        """A row for each fault buffer, if any is raised. They are then cleared."""

    @abstractmethod
    def finish(self) -> None:
        """Wait until all that was started is done."""

    def _sizes(self, shapes: Shapes) -> tuple[dict[str, int], Bindings]:
        named = {name: shape for (_, name), shape in zip(self._inputs, shapes, strict=True)}
        values = self.program.symbols_for(named, self.threads)
        size = Bindings(values)
        self._check_guards(size, known=0)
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
        buffers, (values, size) = list(enumerate(self.program.buffers)), self._sizes(shapes)
        offsets, arena_bytes = self.program.arena_layout(size)
        if arena_bytes > self._arena_bytes:
            self._bindings.clear()
            self._arena_bytes = -1
            self._reserve(arena_bytes, size)
            self._arena_bytes = arena_bytes
        if len(self._bindings) >= _MOST_BINDINGS:
            del self._bindings[next(iter(self._bindings))]
        outputs, state = (
            [(index, buffer.name, size.shape(buffer.shape)) for index, buffer in buffers if buffer.kind == kind]
            for kind in ("output", "state")
        )
        binding = self._bindings[shapes] = Binding(values, self._pointers(offsets, size), outputs, state)
        return binding

    def _check_guards(self, size: Bindings, known: int) -> None:
        """Those that need no more than the first `known` counts."""
        unknown = {count.symbol for count in self.program.counts[known:]}
        for guard in self.program.guards:
            if (violation := guard.violation(size)) and unknown.isdisjoint(symbols(guard.left - guard.right)):
                raise Error(violation)

    def _run_steps(self, binding: Binding, only: Sequence[Step] | None = None) -> dict[str, tuple[int, ...]]:
        """Returns the outputs' shapes if the data decides them."""
        if only is not None:
            self._stretch(only, Bindings(binding.symbols), binding.pointers)()
            return {}
        if not (self._pauses or self.interludes or self.step_seconds) and (whole := binding.stretches.get(self._whole)):
            whole()
            return {}
        start, counts = 0, list[int]()
        for stop, count in self._pauses:
            self._run_between(binding, start, stop, counts)
            self._raise_faults()
            start = stop
            if count:
                counts.append(int(self._first_float(binding.pointers[count.buffer])))
        self._run_between(binding, start, len(self.program.steps), counts)
        if not counts:
            return {}
        size = self._with_counts(binding, counts)
        return {name: size.shape(self.program.buffers[index].shape) for index, name, _ in binding.outputs}

    def _with_counts(self, binding: Binding, counts: Sequence[int]) -> Bindings:
        return Bindings(binding.symbols | {c.symbol: n for c, n in zip(self.program.counts, counts, strict=False)})

    def _run_between(self, binding: Binding, start: int, stop: int, counts: Sequence[int]) -> None:
        for after, interlude in self.interludes.items():
            if start < after <= stop:
                self._run_stretch(binding, start, after, counts)
                interlude()
                start = after
        self._run_stretch(binding, start, stop, counts)

    def _run_stretch(self, binding: Binding, start: int, stop: int, counts: Sequence[int]) -> None:
        stretch = binding.stretches.get(key := (start, stop, *counts))
        if stretch is None:
            size = self._with_counts(binding, counts)
            if counts:
                self._check_guards(size, known=len(counts))
            if len(binding.stretches) >= _MOST_STRETCHES:
                binding.stretches.popitem()
            stretch = binding.stretches[key] = self._stretch(self.program.steps[start:stop], size, binding.pointers)
        if not self.step_seconds:
            return stretch()
        timed = self._time_steps(self.program.steps[start:stop], self._with_counts(binding, counts), binding.pointers)
        for number, seconds in enumerate(timed, start):
            self.step_seconds[number] += seconds

    def _raise_faults(self) -> None:
        if self._fault_buffers and (faults := self._take_faults()) is not None:
            row = int(faults[:, 0].view("i4").argmax())
            layers = self.program.steps[self.program.buffers[self._fault_buffers[row]].first].layers
            found, limit = faults[row, 1:].tolist()
            complaint = f"label or index {found:g} is outside the range 0 to {limit - 1:g}"
            raise IndexFault(f"layer {listed(layers)}: {complaint}", found, limit)
