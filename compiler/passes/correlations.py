"""Sums over all the pixels of each channel, formed together in one pass over memory."""

from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import hint, product

_PIECE = 4096  # pixels: short sums keep the rounding error small
_LARGE = 2**15  # elements
_OVER_PIXELS = ops.Reduce("sum", (0, 2, 3))


def correlate(g: Value, x: Value, windows: tuple[ops.Window, ...], threads: int) -> Value:
    """The totals of a `Correlation`, as (1, channels, taps + 1, 1)."""
    pieces = max(-(-threads // max(hint(g.shape[0]), 1)), -(-hint(product(g.shape[2:])) // _PIECE))
    return build.reduce("sum", tuned.Correlation(windows, pieces)(g, x), (0,))


def pair_sums(graph: Graph, threads: int, force: bool = False) -> Graph:
    """Where there are both sum(g) and sum(g * x), as in each direction of BatchNorm."""
    sums = {value.inputs[0]: value for value in graph if value.op == _OVER_PIXELS and value.rank == 4}
    pairs: dict[Value, tuple[Value, Value, int]] = {}
    order = {value: number for number, value in enumerate(graph)}
    for terms, products in sums.items():
        if terms.op == Map("mul") and (force or hint(terms.count) >= _LARGE):
            for g, x in (terms.inputs, terms.inputs[::-1]):
                # An x that comes later may be computed from sum(g).
                is_pair = g in sums and g.shape == x.shape and order[x] < order[sums[g]]
                if is_pair and pairs.keys().isdisjoint([sums[g], products]):
                    pairs |= {products: (g, x, 0), sums[g]: (g, x, 1)}
    made: dict[tuple[Value, Value], Value] = {}

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        if rewriting.visiting not in pairs:
            return None
        g, x, row = pairs[rewriting.visiting]
        if (g, x) not in made:
            made[g, x] = correlate(rewriting.current[g], rewriting.current[x], (ops.Window(1),) * 2, threads)
        return build.narrow(made[g, x], 2, row, 1)

    return graph.rewrite(rule)
