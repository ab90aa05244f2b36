"""Immutable float32 tensors, and the elementwise arithmetic that Python's operators build on them."""

from __future__ import annotations

from dataclasses import dataclass

from demitasse.support.sizes import Expr, Shape, Size, product, shape_text


@dataclass(frozen=True)
class Op:
    """What a value is computed by. Equal ops on the same inputs give equal values."""

    def result(self, *shapes: Shape) -> Shape:
        """The shape produced from inputs of these shapes."""
        return shapes[0]

    def __call__(self, *inputs: Value) -> Value:
        return Value(self, inputs, self.result(*(value.shape for value in inputs)))


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    op: Op
    inputs: tuple[Value, ...]
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {shape_text(self.shape)}>"

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __pow__(self, exponent: float) -> Value:
        return apply("pow", self, exponent)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __gt__(self, other: Operand) -> Value:
        return apply("greater", self, other)

    def __lt__(self, other: Operand) -> Value:
        return apply("greater", other, self)


type Operand = Value | float | Expr


@dataclass(frozen=True)
class Scalar(Op):
    """A number written into the code, or a size passed to it."""

    number: float | Expr

    def result(self, *shapes: Shape) -> Shape:
        return ()


@dataclass(frozen=True)
class Map(Op):
    """A scalar function at every index. Inputs are scalars or have the full rank, and axes of size 1 broadcast."""

    function: str

    def result(self, *shapes: Shape) -> Shape:
        return broadcast_shape(*shapes)


def broadcast_shape(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip(*filter(None, shapes), strict=True):
        size, *others = set(sizes) - {1} or {1}
        if others:
            raise ValueError(f"cannot broadcast {', '.join(map(shape_text, shapes))}")
        result.append(size)
    return tuple(result)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    return Scalar(operand if isinstance(operand, Expr) else float(operand))()


def apply(function: str, *operands: Operand) -> Value:
    return Map(function)(*map(as_value, operands))
