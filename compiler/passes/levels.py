"""Making more zeros for the 1x1 convolution after a depthwise one to skip.

Where its input is all zeros, a depthwise filter gives its bias. That level is taken out of the channel, and what it
would have added to the 1x1 goes into that one's own bias.
"""

import math

from demitasse.compiler.passes.static import Static
from demitasse.compiler.passes.zeros import has_many_zeros
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Scalar, Value


def level_channels(graph: Graph) -> Graph:
    is_static = Static()

    def is_biased_depthwise(x: Value) -> bool:
        match x:
            case Value(Map("add"), (Value(ops.Conv(groups=groups), (data, filters)), bias)):
                is_depthwise = groups == data.shape[1] == x.shape[1] and bias.shape == (1, groups, 1, 1)
                return is_depthwise and is_static(filters) and is_static(bias) and has_many_zeros(data)
        return False

    def parted(x: Value, rewriting: Rewriting, limit: float = math.inf) -> tuple[Value, Value] | None:
        """What varies, and the level: their sum is `x`."""
        if not rewriting.has_one_user(x):
            return None
        match x:
            case Value(Map("min"), (inner, Value(Scalar(float(top))))) if parts := parted(inner, rewriting, top):
                return rewriting.redo(x, build.minimum(parts[0], top - parts[1])), parts[1]
            case Value(Map("max"), (inner, Value(Scalar(0)))) if is_biased_depthwise(inner):
                conv, bias = inner.inputs
                # A filter that lowers its channel is often rectified to zero, which is then the better level.
                falls = build.reshape(build.reduce("sum", conv.inputs[1], (2, 3)), bias.shape) < 0
                level = build.where(falls, 0, build.clamp(bias, 0, limit))
                shifted = rewriting.redo(inner, conv + (bias - level))
                return rewriting.redo(x, tuned.Levelled()(shifted, 0 - level)), level
        return (x.inputs[0], x.inputs[1]) if is_biased_depthwise(x) else None

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        match value:
            case Value(Map("add"), (Value(ops.Conv(windows, groups), (x, filters)) as conv, bias)):
                is_pointwise = windows == (ops.Window(1),) * 2 and rewriting.has_one_user(conv)
                if is_pointwise and is_static(filters) and is_static(bias) and (parts := parted(x, rewriting)):
                    outputs, channels = filters.shape[:2]
                    terms = build.reshape(filters, (groups, outputs // groups, channels))
                    terms *= build.reshape(parts[1], (groups, 1, channels))
                    added = build.reshape(build.reduce("sum", terms, (2,)), (1, outputs, 1, 1))
                    return rewriting.redo(conv, conv.op(parts[0], filters)) + (bias + added)
        return None

    return graph.rewrite(rule)
