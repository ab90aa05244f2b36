"""Folding constant scales and shifts (BatchNorm, Scale, Bias) into each other and into the weights before them."""

from demitasse.compiler.passes.static import Static
from demitasse.ir import build, ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value


def fold_constants(graph: Graph) -> Graph:
    is_static = Static()

    def per_channel(operand: Value) -> bool:
        return is_static(operand) and all(size == 1 for axis, size in enumerate(operand.shape) if axis != 1)

    def shifted(x: Value, shift: Value, rewriting: Rewriting) -> Value | None:
        """(x + a) + b == x + (a + b)."""
        match x:
            case Value(Map("add"), (inner, first)) if rewriting.has_one_user(x) and per_channel(first):
                return inner + (first + shift)
        return None

    def scaled(x: Value, scale: Value, rewriting: Rewriting) -> Value | None:
        """conv(x, w) * s == conv(x, w * s), and the same through a shift. (x * a) * s == x * (a * s).

        A shift with no weights before it stays first: (x - mean) * s is exact where x * s - mean * s cancels.
        """
        if not rewriting.has_one_user(x):
            return None
        match x:
            case Value(ops.Conv() | ops.Deconv(groups=1) | ops.Matmul(), (data, weights)) if is_static(weights):
                axis = 0 if isinstance(x.op, ops.Conv) else 1
                return x.op(data, weights * build.aligned(build.reshape(scale, (scale.count,)), axis, weights.rank))
            case Value(Map("mul"), (inner, first)) if per_channel(first):
                return inner * (first * scale)
            case Value(Map("add"), (Value(ops.Conv() | ops.Deconv() | ops.Matmul()) as inner, shift)):
                folded = scaled(inner, scale, rewriting) if per_channel(shift) else None
                return folded and rewriting.redo(inner, folded) + shift * scale
        return None

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        match value:
            case Value(Map(function), (x, operand)) if x.shape == value.shape and per_channel(operand):
                if is_static(x):
                    return None
                if function == "add":
                    return shifted(x, operand, rewriting)
                if function == "sub":
                    return shifted(x, -operand, rewriting) or (x + -operand if operand.rank else None)
                if function == "mul":
                    return scaled(x, operand, rewriting)
        return None

    return graph.rewrite(rule)
