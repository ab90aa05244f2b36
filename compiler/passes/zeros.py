"""Telling which values have many zeros, whose products need not be formed."""

from demitasse.ir import ops, tuned
from demitasse.ir.value import Map, Scalar, Value

_DEEPEST = 8  # operations between a rectifier and its reader


def has_many_zeros(value: Value, depth: int = 0) -> bool:
    """True of what a ReLU gives, or lets back as a gradient. It is only a guess, and nothing but speed rests on it."""
    if depth > _DEEPEST:
        return False
    match value.op:
        case tuned.Levelled():
            return True
        case Map("max" | "where"):
            return value.inputs[-1].op == Scalar(0.0)
        case Map("mul"):
            return any(has_many_zeros(factor, depth + 1) for factor in value.inputs if factor.shape == value.shape)
        case ops.Concat():
            return any(has_many_zeros(part, depth + 1) for part in value.inputs)
        case Map("min" | "div") | ops.View() | ops.Pool() | ops.LRN() | tuned.Copy():
            return has_many_zeros(value.inputs[0], depth + 1)
        case tuned.Stencil():
            return has_many_zeros(value.inputs[0], depth + 1)
    return False
