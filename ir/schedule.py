"""A graph grouped into kernels, in the order they run."""

from dataclasses import dataclass, field

from demitasse.ir import ops
from demitasse.ir.graph import Graph
from demitasse.ir.layout import Layout
from demitasse.ir.tuned import ChannelSum, Copy, Stencil
from demitasse.ir.value import Map, Scalar, Value
from demitasse.support.sizes import Shape


def is_elementwise(value: Value) -> bool:
    return isinstance(value.op, Map | Copy | ops.Gather | ops.Output | ops.Assign)


def elementwise_inputs(value: Value) -> tuple[Value, ...]:
    """The inputs that an elementwise value reads at its own index: not a Gather's table, nor an Assign's target."""
    return value.inputs[1:] if isinstance(value.op, ops.Gather | ops.Assign) else value.inputs


def occupies_memory(layout: Layout) -> bool:
    return not isinstance(layout.storage.op, Scalar | ops.Positions)


@dataclass(eq=False)
class Kernel:
    """At most one anchor (a product, window or reduction) with elementwise work on either side.

    The prologue computes the anchor's input as it is read. The epilogue runs on each element of the anchor's
    result, or on its own if there is no anchor. Only `stores` reach memory.
    """

    shape: Shape
    anchor: Value | None = None
    prologue: list[Value] = field(default_factory=list)
    epilogue: list[Value] = field(default_factory=list)
    stores: list[Value] = field(default_factory=list)

    @property
    def members(self) -> list[Value]:
        return [*self.prologue, *filter(None, [self.anchor]), *self.epilogue]

    def reads(self) -> list[tuple[Value, bool]]:
        """Each value read from memory, and whether that is only at the index being written."""
        members, epilogue = set(self.members), set(self.epilogue)
        if self.anchor and isinstance(self.anchor.op, ChannelSum):  # it reads a pixel whole before writing any of it
            epilogue = members
        return [
            (needed, value in epilogue and needed.shape == self.shape and not (position == 0 and gathers))
            for value in self.members
            for gathers in [isinstance(value.op, ops.Gather)]
            for position, needed in enumerate(value.inputs)
            if needed not in members
        ]


def vertical_window(kernel: Kernel) -> ops.Window:
    """Of a kernel that another feeds in a chain."""
    return kernel.anchor.op.windows[0] if kernel.anchor and isinstance(kernel.anchor.op, Stencil) else ops.Window(1)


def rows_read(kernel: Kernel, rows: int) -> int:
    window = vertical_window(kernel)
    return (rows - 1) * window.stride + window.span


@dataclass(eq=False)
class Chain(Kernel):
    """Kernels that take turns on bands of rows. It stores what the last one stores, and the others' results nowhere."""

    stages: list[Kernel] = field(default_factory=list)
    bands: list[int] = field(default_factory=list)  # the rows that each computes at a time

    @staticmethod
    def of(stages: list[Kernel], band: int) -> "Chain":
        last, bands = stages[-1], [band]
        for stage in stages[:0:-1]:
            bands.insert(0, bands[0] * vertical_window(stage).stride)
        return Chain(last.shape, last.anchor, last.prologue, last.epilogue, last.stores, stages, bands)

    @property
    def members(self) -> list[Value]:
        return [value for stage in self.stages for value in stage.members]

    @property
    def rings(self) -> list[int]:
        """The rows that are held of each result but the last."""
        return list(map(rows_read, self.stages[1:], self.bands[1:]))


@dataclass(frozen=True)
class Schedule:
    graph: Graph
    layouts: dict[Value, Layout]
    kernels: list[Kernel]
