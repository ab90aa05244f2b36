"""Recomputing cheap elementwise values for the backward pass, instead of storing them."""

from demitasse.ir import ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value

_CHEAP = {Map(function) for function in ("add", "sub", "mul", "max", "min", "greater")}
_LONGEST = 6  # operations in a chain


def _reads_once(user: Value, value: Value) -> bool:
    return user.shape == value.shape if isinstance(user.op, Map) else user.shape[2] == 2  # a correlation with one tap


def recompute(graph: Graph) -> Graph:
    """A chain of cheap functions of one stored value, such as a normalised activation, is repeated for each user."""
    depths: dict[Value, int] = {}  # of values that are stored in any case (0), and of the chains that follow them
    for value in graph:
        large = {needed for needed in value.inputs if needed.shape == value.shape}
        users, depth = graph.users(value), depths.get(large.pop(), _LONGEST) if len(large) == 1 else _LONGEST
        if isinstance(value.op, ops.Source) or not all(isinstance(user.op, Map | tuned.Correlation) for user in users):
            depths[value] = 0
        elif value.op in _CHEAP and depth < _LONGEST and all(_reads_once(user, value) for user in users):
            depths[value] = depth + 1

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        original = rewriting.visiting
        if depths.get(original) or not any(map(depths.get, original.inputs)):
            return None
        copies: dict[Value, Value] = {}

        def copy(link: Value) -> Value:
            if depths.get(link) and link not in copies:
                copies[link] = rewriting.redo(rewriting.current[link], link.op(*map(copy, link.inputs)))
            return copies.get(link) or rewriting.current[link]

        return rewriting.redo(value, value.op(*map(copy, original.inputs)))

    return graph.rewrite(rule)
