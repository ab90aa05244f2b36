"""Making large sums cheaper: fewer of them, and each spread over the threads."""

import math

from demitasse.ir import build, ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import hint, hints

_LARGE = 2**15  # elements
_CACHED = 2**16  # elements that one thread can go over several times without leaving its cache


def factor_sum(value: Value, rewriting: Rewriting) -> Value | None:
    """sum(a * c * b) == sum(a * b) * c, for a c that is constant along the sum.

    That leaves BatchNorm's gradient the same two sums as the Scale's after it, to be computed once.
    """
    if not (isinstance(value.op, ops.Reduce) and value.op.function == "sum"):
        return None
    axes, constants = value.op.axes, []

    def without_constants(x: Value, outermost: bool) -> Value:
        while x.op == Map("mul"):
            for varying, constant in (x.inputs, x.inputs[::-1]):
                if varying.shape == x.shape and not (constant.rank and any(constant.shape[axis] != 1 for axis in axes)):
                    constants.append(constant)
                    x = varying
                    break
            else:
                factors = tuple(without_constants(factor, False) for factor in x.inputs) if outermost else x.inputs
                return x if factors == x.inputs else x.op(*factors)
        return x

    terms = without_constants(value.inputs[0], True)
    return math.prod(constants, start=value.op(terms)) if constants else None


def _is_shallow_product(value: Value) -> bool:
    """A weight's gradient over so few rows that it is larger than both its factors."""
    match value:
        case Value(ops.Matmul(), (Value(ops.Transpose()) as a, b)):
            return hint(a.count + b.count) < hint(value.count)
    return False


def join_products(value: Value, rewriting: Rewriting) -> Value | None:
    """a'b + c'd == [a; c]'[b; d], so a weight that many time steps share has its gradient written only once."""

    def is_inner(term: Value) -> bool:
        users = rewriting.users(term)
        return len(users) == 1 and users[0].op == Map("add") and users[0].shape == term.shape

    if value.op != Map("add") or is_inner(value):
        return None
    products: list[Value] = []
    others: list[Value] = []
    pending = list(value.inputs)
    while pending:
        term = pending.pop()
        if term.op == Map("add") and is_inner(term):
            pending += term.inputs
        else:
            (products if is_inner(term) and _is_shallow_product(term) else others).append(term)
    if len(products) < 2:
        return None
    first = build.concat([product.inputs[0].inputs[0] for product in products], 0)
    second = build.concat([product.inputs[1] for product in products], 0)
    return sum(others, start=ops.Matmul()(build.transpose(first, (1, 0)), second))


def split_reduction(value: Value, rewriting: Rewriting) -> Value | None:
    """Reduce each image, or each row of a large one, and then the partial results."""
    if not isinstance(value.op, ops.Reduce) or len(value.op.axes) < 2:
        return None
    (x,), outer = value.inputs, 1
    if hint(x.count) < _LARGE or (value.op.axes[0] > 0 and hint(x.shape[0]) > 1):
        return None
    if value.op.axes[0] > 0 and hint(x.count) < _CACHED * 2:
        return None
    while outer < len(value.op.axes) - 1 and hint(x.count) > _CACHED * math.prod(
        hints(x.shape[a] for a in value.op.axes[:outer])
    ):
        outer += 1
    partial = build.reduce(value.op.function, x, value.op.axes[outer:])
    return build.reduce(value.op.function, partial, value.op.axes[:outer])


def factor_sums(graph: Graph) -> Graph:
    return graph.rewrite(factor_sum)


def join_sums_of_products(graph: Graph) -> Graph:
    return graph.rewrite(join_products)


def split_reductions(graph: Graph) -> Graph:
    return graph.rewrite(split_reduction)
