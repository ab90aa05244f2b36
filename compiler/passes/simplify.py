"""Dropping dead values, merging common ones, and removing operations that change nothing."""

from demitasse.ir import build, ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Op, Scalar, Value


def drop_identity(value: Value, rewriting: Rewriting) -> Value | None:
    """x * 1, x / 1, x ** 1, x + 0 and x - 0 are x; views of one kind compose."""
    match value:
        case Value(Map("mul" | "div" | "pow"), (x, Value(Scalar(1)))) | Value(
            Map("add" | "sub"), (x, Value(Scalar(0)))
        ):
            return x
        case Value(Map("mul"), (Value(Scalar(1)), x)):
            return x
        case Value(ops.Reshape(), (Value(ops.Reshape(), (x,)),)):
            return build.reshape(x, value.shape)
        case Value(ops.Transpose(outer), (Value(ops.Transpose(inner), (x,)),)):
            return build.transpose(x, (inner[axis] for axis in outer))
    return None


def merge_common(graph: Graph) -> Graph:
    """Equal ops on the same inputs become one value."""
    seen: dict[tuple[Op, tuple[Value, ...]], Value] = {}
    return graph.rewrite(lambda value, rewriting: seen.setdefault((value.op, value.inputs), value))


def simplify(graph: Graph) -> Graph:
    return merge_common(graph.without_dead().rewrite(drop_identity))
