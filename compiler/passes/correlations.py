"""Sums over all the pixels of each channel, formed together in one pass over memory."""

import math

from demitasse.codegen.targets import Target
from demitasse.compiler.passes import decompose
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import hint, product

_PIECE = 4096  # pixels: short sums keep the rounding error small
_LEAST_PIECE = 128  # on a GPU, where a block's threads must add up their sums
_GPU_BLOCKS, _GPU_CHANNELS = 8, 128  # for each multiprocessor, and for each block
_WIDEST, _MOST_GPU_TAPS = 7, 25  # a CPU holds the sums of one row of taps, and a GPU all
_LARGE = 2**15  # elements
_OVER_PIXELS = ops.Reduce("sum", (0, 2, 3))


def _correlate(g: Value, x: Value, windows: tuple[ops.Window, ...], target: Target, threads: int) -> Value:
    """The totals of a `Correlation`, as (1, channels, taps + 1, 1)."""
    images, channels, pixels = (max(hint(size), 1) for size in (*g.shape[:2], product(g.shape[2:])))
    if target.is_gpu:
        blocks = _GPU_BLOCKS * target.multiprocessors // math.ceil(channels / _GPU_CHANNELS)
        threads = min(blocks, images * pixels // _LEAST_PIECE)
    pieces = max(math.ceil(threads / images), math.ceil(pixels / _PIECE))
    return build.reduce("sum", tuned.Correlation(windows, pieces)(g, x), (0,))


def depthwise_filters(x: Value, g: Value, op: ops.ConvFilters, target: Target, threads: int = 1) -> Value:
    """Their gradient, by a correlation if its sums fit in registers."""
    shape, taps = op.result(x.shape, g.shape), [window.size for window in op.windows]
    if len(taps) != 2 or (math.prod(taps) > _MOST_GPU_TAPS if target.is_gpu else taps[1] > _WIDEST):
        return decompose.conv_filters(x, g, op)
    return build.reshape(build.narrow(_correlate(g, x, op.windows, target, threads), 2, 0, math.prod(taps)), shape)


def pair_sums(graph: Graph, target: Target, threads: int, force: bool = False) -> Graph:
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
            made[g, x] = _correlate(rewriting.current[g], rewriting.current[x], (ops.Window(1),) * 2, target, threads)
        return build.narrow(made[g, x], 2, row, 1)

    return graph.rewrite(rule)
