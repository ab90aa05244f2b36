"""The functions through which a template reads its input and delivers its results.

They carry layouts, Concat offsets and any fused elementwise work, so templates know nothing of these. Each takes an
index and a number of lanes `n`; the lanes run along the last coordinate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demitasse.codegen.arguments import Arguments, Fault
from demitasse.ir import ops
from demitasse.ir.layout import Layout
from demitasse.ir.schedule import Kernel, elementwise_inputs
from demitasse.ir.value import Map, Scalar, Value
from demitasse.support.sizes import Expr, Shape, divides

# Any other function is the one of its name in templates/c, prefixed with "vec_".
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_LONG_FUNCTIONS = {"exp", "log", "pow", "random", "sigmoid", "tanh"}


@dataclass(frozen=True)
class Function:
    """A hook, ready for the template to lay out."""

    coordinates: int
    statements: list[str]
    loads: int  # how many of those come first and only fetch an operand: v0, v1 and so on
    lines: list[tuple[str, bool]]  # addresses worth prefetching for the same index, and whether each is written
    alignment: int
    moves: dict[str, str]  # how far each of its arguments must move for that index to become the origin


def _literal(number: float) -> str:
    with np.errstate(over="ignore"):
        number = float(np.float32(number))
    if math.isfinite(number):
        return f"{np.float32(number)!s}f"
    return "NOT_A_NUMBER" if math.isnan(number) else "-" * (number < 0) + "INFINITE"


def has_long_functions(values: Sequence[Value]) -> bool:
    return any(isinstance(value.op, Map) and value.op.function in _LONG_FUNCTIONS for value in values)


def _operand(kernel: Kernel, position: int) -> tuple[Shape, list[Value], Value]:
    """An input of the anchor, with its shape and the part of the prologue that computes it."""
    assert kernel.anchor
    x = kernel.anchor.inputs[position]
    needed = {x}
    for value in reversed(kernel.prologue):
        if value in needed:
            needed.update(value.inputs)
    return x.shape, [value for value in kernel.prologue if value in needed], x


class Hook:
    def __init__(
        self,
        prefix: str,
        layouts: dict[Value, Layout],
        shape: Shape,
        body: Sequence[Value],
        returns: Value | None = None,
        given: Value | None = None,
        stores: Sequence[Value] = (),
    ) -> None:
        self.prefix, self.layouts, self.shape = prefix, layouts, shape
        self.body, self.given, self.stores, self.returns = body, given, stores, returns
        needed = [*(needed for value in body for needed in elementwise_inputs(value)), *filter(None, [returns])]
        self.loads = [value for value in dict.fromkeys(needed) if value not in body and value is not given]
        self.gathers = [value for value in body if isinstance(value.op, ops.Gather)]

    @classmethod
    def reading(cls, kernel: Kernel, layouts: dict[Value, Layout]) -> "Hook":
        """`input(a, index..., n)`: the anchor's first input."""
        return cls("in", layouts, *_operand(kernel, 0))

    @classmethod
    def reading_second(cls, kernel: Kernel, layouts: dict[Value, Layout]) -> "Hook":
        """`second(a, index..., n)`: the anchor's second input."""
        return cls("second", layouts, *_operand(kernel, 1))

    @classmethod
    def writing(cls, kernel: Kernel, layouts: dict[Value, Layout]) -> "Hook":
        """`output(a, result, index..., n)`, which the template calls exactly once for each element."""
        return cls("out", layouts, kernel.shape, kernel.epilogue, given=kernel.anchor, stores=kernel.stores)

    @property
    def has_long_functions(self) -> bool:
        return has_long_functions(self.body)

    @property
    def cost(self) -> int:
        """Roughly the cycles for one vector."""
        long = sum(isinstance(value.op, Map) and value.op.function in _LONG_FUNCTIONS for value in self.body)
        return len(self.loads) + len(self.stores) + len(self.body) // 2 + 15 * (long + len(self.gathers))

    def strides_of(self, value: Value) -> Shape:
        return self.layouts[value].broadcast(value.shape, len(self.shape))

    def _table_strides(self, gather: Value) -> Shape:
        assert isinstance(gather.op, ops.Gather)
        return ops.replaced(self.strides_of(gather.inputs[0]), gather.op.axis, 0)

    def strides(self) -> list[Shape]:
        """Of everything it touches, stores first."""
        # Along an axis on which an index changes, a table is read as slowly as with any other stride.
        jumps = [tuple(2 * stride for stride in self.strides_of(gather.inputs[1])) for gather in self.gathers]
        return [*map(self.strides_of, (*self.stores, *self.loads)), *map(self._table_strides, self.gathers), *jumps]

    def function(self, arguments: Arguments, axes: Sequence[int | None], alignment: int = 1) -> Function:
        """The hook over these axes of its shape. None stands for a coordinate that is always 0.

        Vectors are moved whole only where they are sure to start on a multiple of `alignment` floats.
        """
        names: dict[Value, str] = {self.given: "result"} if self.given else {}
        statements: list[str] = []
        lines: list[tuple[str, bool]] = []
        moves: dict[str, str] = {}

        def place(name: str, layout: Layout, strides: Shape) -> tuple[str, str]:
            """The C for an element's address, and for the step from one lane to the next."""
            name = f"{self.prefix}_{name}"
            steps = [
                arguments.stride(f"{name}_s{i}", 0 if axis is None else strides[axis]) for i, axis in enumerate(axes)
            ]
            if isinstance(layout.storage.op, ops.Positions):
                base = arguments.size(name, layout.offset)
            elif isinstance(layout.storage.op, ops.Bytes):  # a table counts offsets in floats
                pointer = arguments.pointer(name, replace(layout, offset=0))
                name += "_offset"
                base = f"(const unsigned char *){pointer} + {arguments.size(name, layout.offset)}"
            else:
                base = arguments.pointer(name, layout)
            # Added up before they meet the pointer, as a GPU's indices are narrower than that.
            terms = " + ".join(f"i{i}" + f" * {step}" * (step != "1") for i, step in enumerate(steps) if step != "0")
            if terms:
                moves[name] = terms
            distances = [layout.offset, *(strides[axis] for axis in axes[:-1] if axis is not None)]
            aligned = alignment == 1 or all(divides(alignment, distance) for distance in distances)
            return f"{base} + ({terms})" if terms else base, steps[-1] if aligned or steps[-1] != "1" else "UNALIGNED"

        def load(name: str, value: Value) -> str:
            source = self.layouts[value].storage.op
            if isinstance(source, Scalar):
                if isinstance(source.number, Expr):
                    return f"splat({arguments.size(f'{self.prefix}_{name}', source.number)})"
                return f"splat({_literal(source.number)})"
            address, step = place(name, self.layouts[value], self.strides_of(value))
            if isinstance(source, ops.Positions):
                return f"{'bits_as_floats' if source.exact else 'to_floats'}(positions({address}, {step}))"
            if isinstance(source, ops.Bytes):
                return f"gather_bytes({address}, {step}, n)"
            if step == "1" and value.shape == self.shape:
                lines.append((address, False))
            return {"0": f"splat(*({address}))", "1": f"load({address}, n)"}.get(step, f"gather({address}, {step}, n)")

        def compute(name: str, value: Value) -> str:
            operands = [names[needed] for needed in elementwise_inputs(value)]
            match value.op:
                case Map(function) if function in _OPERATORS:
                    return f" {_OPERATORS[function]} ".join(operands)
                case Map(function):
                    return f"vec_{function}({', '.join(operands)})"
                case ops.Gather(axis):
                    table = value.inputs[0]
                    address, step = place(name, self.layouts[table], self._table_strides(value))
                    pitch = arguments.size(f"{self.prefix}_{name}_pitch", self.layouts[table].strides[axis])
                    limit = arguments.size(f"{self.prefix}_{name}_limit", table.shape[axis])
                    fault = arguments.pointer("fault", Fault())
                    same = (
                        axes[-1] is None or self.strides_of(value.inputs[1])[axes[-1]] == 0
                    )  # one index for all lanes
                    return f"look_up{'_once' * same}({address}, {step}, {pitch}, {operands[0]}, {limit}, n, {fault})"
            return operands[0]

        for value in (*self.loads, *self.body):
            name = f"v{len(statements)}"
            statements.append(f"const vec {name} = {(load if value in self.loads else compute)(name, value)};")
            names[value] = name
        for index, value in enumerate(self.stores):
            address, step = place(f"y{index}", self.layouts[value], self.strides_of(value))
            lines += [(address, True)] * (step == "1")
            call = f"store({address}" if step == "1" else f"scatter({address}, {step}"
            statements.append(f"{call}, {names[value]}, n);")
        if self.returns:
            statements.append(f"return {names[self.returns]};")
        return Function(len(axes), statements, len(self.loads), lines, alignment, moves)
