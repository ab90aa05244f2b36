"""A plan's kernels and memory, for people and for programs."""

from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

from demitasse.runtime.plan import Plan
from demitasse.support.errors import quoted
from demitasse.support.sizes import Bindings, hints, shape_text


@dataclass(frozen=True)
class KernelRow:
    step: int
    kernel: int  # steps with the same number run the same code
    algorithm: str
    layers: list[str]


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
    target: str
    threads: int
    inputs: dict[str, list[int]]
    outputs: dict[str, list[int]]
    arena_bytes: int  # all intermediate blobs and scratch
    lower_bound_bytes: int  # the most that is live at one step
    unplanned_bytes: int  # what Caffe allocates for its blobs, inputs and outputs included
    io_bytes: int  # inputs and outputs, which are the caller's arrays
    weight_bytes: int  # as prepared for the kernels
    kernels: list[KernelRow]
    buffers: list[BufferRow]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        blobs = {"input": self.inputs, "output": self.outputs}
        ends = [f"  {role} {quoted(name)} {shape_text(shape)}" for role in blobs for name, shape in blobs[role].items()]
        kernels = [(k.step, k.kernel, k.algorithm, ", ".join(map(_plain, k.layers))) for k in self.kernels]
        buffers = [(b.offset, b.size, f"{b.first}-{b.last}", shape_text(b.shape), _plain(b.name)) for b in self.buffers]
        totals = [
            ("arena", self.arena_bytes, "intermediate blobs and scratch"),
            ("lower bound", self.lower_bound_bytes, "the most that is live at one step"),
            ("inputs, outputs", self.io_bytes, "the caller's arrays"),
            ("Caffe", self.unplanned_bytes, "all of its blobs"),
            ("weights", self.weight_bytes, "as prepared for the kernels"),
        ]
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        title = f"{quoted(self.name) if self.name else 'Net'} for {self.target}, {threads}"
        return "\n\n".join(
            [
                "\n".join([title, *ends]),
                _table(("step", "kernel", "algorithm", "layers"), kernels),
                _table(("offset", "bytes", "steps", "shape", "buffer"), buffers),
                _table(("total", "bytes", "MB", ""), [(name, size, size / 1e6, note) for name, size, note in totals]),
            ]
        )


def _plain(name: str) -> str:
    return quoted(name)[1:-1]


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    formats = {int: ",", float: ".2f", str: ""}
    cells = [header, *([format(cell, formats[type(cell)]) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if isinstance(cell, str) else ">" for cell in (rows[0] if rows else header)]
    lines = (zip(row, sides, widths, strict=True) for row in cells)
    return "\n".join("  ".join(f"{cell:{side}{width}}" for cell, side, width in line).rstrip() for line in lines)


def memory_plan(plan: Plan, threads: int) -> MemoryPlan:
    program = plan.main
    size = Bindings(
        program.symbols_for({name: hints(shape) for name, shape in program.shapes("input").items()}, threads)
    )
    offsets, arena_bytes = program.arena_layout(size)
    buffers = [
        BufferRow(
            buffer.name, list(size.shape(buffer.shape)), offsets[index], size(buffer.bytes), buffer.first, buffer.last
        )
        for index, buffer in enumerate(program.buffers)
        if index in offsets
    ]
    changes = [0] * (len(program.steps) + 1)
    for row in buffers:
        changes[row.first] += row.size
        changes[row.last + 1] -= row.size

    def total(*kinds: str) -> int:
        return sum(size(buffer.bytes) for buffer in program.buffers if buffer.kind in kinds)

    return MemoryPlan(
        name=plan.name,
        target=plan.platform.target,
        threads=threads,
        inputs={name: list(size.shape(shape)) for name, shape in program.shapes("input").items()},
        outputs={name: list(size.shape(shape)) for name, shape in program.shapes("output").items()},
        arena_bytes=arena_bytes,
        lower_bound_bytes=max(accumulate(changes)),
        unplanned_bytes=plan.caffe_bytes,
        io_bytes=total("input", "output"),
        weight_bytes=total("prepared"),
        kernels=[KernelRow(i, step.kernel, step.algorithm, list(step.layers)) for i, step in enumerate(program.steps)],
        buffers=sorted(buffers, key=lambda row: (row.first, row.offset)),
    )
