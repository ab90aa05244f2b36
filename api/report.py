"""A plan's kernels and memory, for people and for programs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from demitasse.runtime.plan import Plan
from demitasse.support.errors import Error, printable, quoted
from demitasse.support.sizes import Bindings, hints, shape_text


@dataclass(frozen=True)
class KernelRow:
    step: int
    kernel: int  # steps with the same number run the same code
    algorithm: str
    layers: list[str]
    after: list[int]  # the steps whose results it reads
    buffers: list[int]  # those that it reads or writes, as positions in the plan's list
    live_bytes: int  # in the arena while it runs
    calls: list[int]  # the kernels that it runs on bands of rows, if it is a chain


@dataclass(frozen=True)
class BufferRow:
    name: str
    shape: list[int]
    offset: int
    size: int  # in bytes, like the offset
    first: int  # the step that first writes it
    last: int  # the last step that uses it


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """Sizes are in bytes, for the input shapes that the plan was compiled for."""

    name: str
    program: str  # what one run computes
    target: str
    threads: int | None  # None on a GPU
    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    arena_bytes: int  # all intermediate blobs and scratch
    lower_bound_bytes: int  # the most that is live at one step
    unplanned_bytes: int  # what Caffe allocates for its blobs, inputs and outputs included
    io_bytes: int  # inputs and outputs, which are the caller's arrays
    weight_bytes: int  # as prepared for the kernels
    state_bytes: int  # what runs change and keep: learned parameters, solver history, recurrent state
    kernels: list[KernelRow]
    buffers: list[BufferRow]
    sources: tuple[str, ...]  # by the kernels' numbers

    @property
    def total_bytes(self) -> int:
        return self.arena_bytes + self.io_bytes + self.weight_bytes + self.state_bytes

    @property
    def peak_step(self) -> int | None:
        """The first step at which the lower bound is live."""
        return next((row.step for row in self.kernels if row.live_bytes == self.lower_bound_bytes), None)

    def as_dict(self) -> dict[str, Any]:
        facts = {name: value for name, value in asdict(self).items() if name != "sources"}
        return {"total_bytes": self.total_bytes, "peak_step": self.peak_step} | facts

    def as_html(self) -> str:
        """A page that needs no other file."""
        from demitasse.page import render

        return render(self.as_dict(), self.sources)

    def _repr_html_(self) -> str:
        from demitasse.page import framed

        return framed(self.as_html())

    def __repr__(self) -> str:
        blobs = {"input": self.inputs, "output": self.outputs}
        ends = [f"  {role} {quoted(name)} {shape_text(shape)}" for role in blobs for name, shape in blobs[role].items()]
        kernels = [(k.step, k.kernel, k.algorithm, ", ".join(map(printable, k.layers))) for k in self.kernels]
        buffers = [
            (b.offset, b.size, f"{b.first}-{b.last}", shape_text(b.shape), printable(b.name)) for b in self.buffers
        ]
        totals = [
            ("arena", self.arena_bytes, "intermediate blobs and scratch"),
            ("lower bound", self.lower_bound_bytes, "the most that is live at one step"),
            ("inputs, outputs", self.io_bytes, "the caller's arrays"),
            ("Caffe", self.unplanned_bytes, "all of its blobs"),
            ("weights", self.weight_bytes, "as prepared for the kernels"),
            ("state", self.state_bytes, "learned parameters, solver history, recurrent state"),
            ("in all", self.total_bytes, "arena, inputs, outputs, weights and state"),
        ]
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" if self.threads else ""
        title = f"{quoted(self.name) if self.name else 'Net'}: {self.program} for {self.target}{threads}"
        return "\n\n".join(
            [
                "\n".join([title, *ends]),
                table(("step", "kernel", "algorithm", "layers"), kernels),
                table(("offset", "bytes", "steps", "shape", "buffer"), buffers),
                table(("total", "bytes", "MB", ""), [(name, size, size / 1e6, note) for name, size, note in totals]),
            ]
        )


def table(header: tuple[str, ...], rows: list[Any]) -> str:
    formats = {int: ",", float: ".2f", str: ""}
    cells = [header, *([format(cell, formats[type(cell)]) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if isinstance(cell, str) else ">" for cell in (rows[0] if rows else header)]
    lines = (zip(row, sides, widths, strict=True) for row in cells)
    return "\n".join("  ".join(f"{cell:{side}{width}}" for cell, side, width in line).rstrip() for line in lines)


def memory_plan(plan: Plan, threads: int, shapes: Mapping[str, tuple[int, ...]] | None = None) -> MemoryPlan:
    """At the input shapes that the plan was compiled for, or at others that it takes."""
    program = plan.main
    compiled_for = {name: hints(shape) for name, shape in program.shapes("input").items()}
    size = Bindings(program.symbols_for(shapes or compiled_for, threads))
    for guard in program.guards if shapes else ():
        if violation := guard.violation(size):
            raise Error(violation)
    offsets, arena_bytes = program.arena_layout(size)
    order = sorted(offsets, key=lambda index: (program.buffers[index].first, offsets[index]))
    positions = {index: position for position, index in enumerate(order)}
    buffers = [
        BufferRow(b.name, list(size.shape(b.shape)), offsets[index], size(b.bytes), b.first, b.last)
        for index in order
        for b in [program.buffers[index]]
    ]
    changes = [0] * (len(program.steps) + 1)
    for row in buffers:
        changes[row.first] += row.size
        changes[row.last + 1] -= row.size
    live = list(accumulate(changes))
    kernels = [
        KernelRow(
            step=number,
            kernel=step.kernel,
            algorithm=step.algorithm,
            layers=list(step.layers),
            after=list(step.after),
            buffers=sorted({positions[index] for index, _ in step.pointers if index in positions}),
            live_bytes=live[number],
            calls=list(step.calls),
        )
        for number, step in enumerate(program.steps)
    ]

    def total(*kinds: str) -> int:
        return sum(size(buffer.bytes) for buffer in program.buffers if buffer.kind in kinds)

    return MemoryPlan(
        name=plan.name,
        program="forward pass",
        target=plan.platform.target,
        threads=None if plan.platform.is_gpu else threads,
        inputs={name: list(size.shape(shape)) for name, shape in program.shapes("input").items()},
        outputs={name: list(size.shape(shape)) for name, shape in program.shapes("output").items()},
        arena_bytes=arena_bytes,
        lower_bound_bytes=max(live),
        unplanned_bytes=plan.caffe_bytes,
        io_bytes=total("input", "output"),
        weight_bytes=total("prepared"),
        state_bytes=total("state"),
        kernels=kernels,
        buffers=buffers,
        sources=plan.sources,
    )
