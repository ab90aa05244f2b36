"""The same convolution in other groups: wider ones to fill the vectors, or shallower ones to fit the cache."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from demitasse.ir import build, ops
from demitasse.ir.value import Value


def merged(x: Value, filters: Value, op: ops.Conv, count: int) -> Value:
    """Every `count` groups as one, whose filters are zero between them."""
    outputs, channels, *taps = filters.shape
    split = build.reshape(filters, (op.groups // count, count, outputs // op.groups, 1, channels, *taps))
    diagonal = build.aligned(build.constant(np.eye(count)[:, None]), 1, split.rank)
    wide = build.reshape(build.where(diagonal, split, 0), (outputs, count * channels, *taps))
    return replace(op, groups=op.groups // count)(x, wide)


def split_filters(filters: Value, count: int) -> Value:
    """Of one group, as `count` groups that each give all the outputs from a part of the channels."""
    outputs, channels, *taps = filters.shape
    parts = build.move_axis(build.reshape(filters, (outputs, count, channels // count, *taps)), 1, 0)
    return build.reshape(parts, (count * outputs, channels // count, *taps))


def summed(parts: Value, count: int) -> Value:
    """The result of such groups, added up."""
    channels = parts.shape[1]
    return reduce(add, (build.narrow(parts, 1, part * (channels // count), channels // count) for part in range(count)))
