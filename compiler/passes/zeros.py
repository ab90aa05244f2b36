"""Telling which values have many zeros, whose products need not be formed."""

import math

from demitasse.ir import ops, tuned
from demitasse.ir.value import Map, Scalar, Value
from demitasse.support.sizes import hint

_DEEPEST = 8  # operations between a rectifier and its reader
_RECTIFIED = 0.6
_WINDOWED = 0.9  # a whole window of zeros is rarer


def nonzero_share(value: Value, depth: int = 0) -> float:
    """It is only a guess, and nothing but speed rests on it."""

    def share(part: Value) -> float:
        return nonzero_share(part, depth + 1) if depth < _DEEPEST else 1

    match value.op:
        case tuned.Levelled():
            return _RECTIFIED
        case Map("max") if value.inputs[1].op == Scalar(0.0):
            return _RECTIFIED
        case Map("where") if value.inputs[2].op == Scalar(0.0):  # the gradient that a ReLU lets back
            return min(_RECTIFIED, share(value.inputs[1]))
        case Map("mul"):
            return min((share(factor) for factor in value.inputs if factor.shape == value.shape), default=1)
        case ops.Concat(axis):
            dropped = sum((1 - share(part)) * hint(part.shape[axis]) for part in value.inputs)
            return 1 - dropped / max(hint(value.shape[axis]), 1)
        case Map("min" | "div") | ops.View() | ops.LRN() | tuned.Copy():
            return share(value.inputs[0])
        case ops.Pool() | ops.BoxPool() | tuned.Stencil() if share(value.inputs[0]) < 1:
            return _WINDOWED
        case tuned.Spread(windows, "max"):
            return 1 / math.prod(window.stride for window in windows)
    return 1


def has_many_zeros(value: Value) -> bool:
    return nonzero_share(value) < 1
