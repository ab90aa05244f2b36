"""A compiled program as data: buffers, and steps that call kernels on them. Sizes may depend on the inputs' shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import Bindings, Guard, Shape, Size, product, shape_text

THREADS = "threads"  # a symbol that every program may use
ALIGNMENT = 64  # bytes
FAULT_FLOATS = 3  # a flag, the index that was out of range, and its limit

Kind = Literal["input", "output", "state", "parameter", "prepared", "arena", "fault"]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Buffer:
    name: str
    kind: Kind
    shape: Shape
    first: int = 0  # the steps over which an arena or fault buffer is live
    last: int = 0
    above: tuple[int, ...] = ()  # the buffers that it is placed above, all earlier in the program's list
    is_result: bool = False  # an output, or state that the program changes

    @cached_property
    def bytes(self) -> Size:
        return 4 * product(self.shape)


@dataclass(frozen=True)
class Step:
    kernel: int  # which of the plan's libraries
    algorithm: str
    layers: tuple[str, ...]
    tasks: Size
    pointers: tuple[tuple[int, Size], ...]  # a buffer, and an offset in floats
    sizes: tuple[Size, ...]
    block_threads: int = 0  # on a GPU, where each task is a block
    after: tuple[int, ...] = ()  # the earlier steps whose results it reads
    operations: Size = 0
    traffic: Size = 0  # bytes
    calls: tuple[int, ...] = ()  # other libraries, whose kernels' addresses follow its sizes
    starts_early: bool = True  # on a GPU, whether its blocks may be dealt out while the step before still runs

    @property
    def libraries(self) -> tuple[int, ...]:
        return self.kernel, *self.calls

    @property
    def words(self) -> int:
        """Of its arguments, in a CPU's table."""
        return 2 * len(self.pointers) + len(self.sizes) + len(self.calls)


@dataclass(frozen=True)
class Count:
    """A symbol whose value is the first element of `buffer` once `step` has run. Memory is planned for its `bound`."""

    symbol: str
    step: int
    buffer: int
    bound: Size


@dataclass(frozen=True)
class Program:
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    guards: tuple[Guard, ...] = ()
    counts: tuple[Count, ...] = ()

    @cached_property
    def changes_state(self) -> bool:
        return any(buffer.kind == "state" and buffer.is_result for buffer in self.buffers)

    def shapes(self, kind: Kind) -> dict[str, Shape]:
        return {buffer.name: buffer.shape for buffer in self.buffers if buffer.kind == kind}

    def pauses(self, checks_early: bool) -> list[tuple[int, Count | None]]:
        """The steps before which a run stops: to read a count, or to look for faults before any state changes."""
        pauses: dict[int, Count | None] = {}
        if checks_early and self.changes_state:
            stops = [buffer.first + 1 for buffer in self.buffers if buffer.kind == "fault"]
            for stop, following in pairwise([*stops, len(self.steps)]):
                touched = (self.buffers[i] for step in self.steps[stop:following] for i, _ in step.pointers)
                if any(buffer.kind == "state" and buffer.is_result for buffer in touched):
                    pauses[stop] = None
        return sorted((pauses | {count.step + 1: count for count in self.counts}).items())

    def symbols_for(self, shapes: Mapping[str, tuple[int, ...]], threads: int) -> dict[str, int]:
        """The values that inputs of these shapes give the symbols, with each count at its bound."""
        values = {THREADS: threads}
        for name, expected in self.shapes("input").items():
            given = shapes[name]
            pairs = list(zip(expected, given, strict=False))
            if len(given) != len(expected) or any(isinstance(size, int) and size != actual for size, actual in pairs):
                accepted = "x".join(str(size) if isinstance(size, int) else "?" for size in expected)
                problem = f"input {quoted(name)} has shape {shape_text(given)} but the plan takes {accepted}"
                if len(given) == len(expected) and all(size == n or not isinstance(size, int) for size, n in pairs[:2]):
                    problem += "; compile with --dynamic (dynamic=True) for a plan that takes other image sizes"
                raise Error(problem)
            values.update({str(size): actual for size, actual in pairs if not isinstance(size, int)})
        for count in self.counts:
            values[count.symbol] = Bindings(values)(count.bound)
        return values

    def arena_layout(self, size: Bindings) -> tuple[dict[int, int], int]:
        """Each arena buffer's offset, and the arena's size, in bytes."""
        offsets: dict[int, int] = {}
        ends: dict[int, int] = {}
        for index, buffer in enumerate(self.buffers):
            if buffer.kind == "arena":
                offsets[index] = aligned(max((ends[other] for other in buffer.above), default=0))
                ends[index] = offsets[index] + size(buffer.bytes)
        return offsets, max(ends.values(), default=0)
