"""Choosing a CPU's algorithm, and its tile, for each convolution, product, pooling and LRN."""

import math
from dataclasses import dataclass, field
from functools import reduce

from demitasse.codegen.targets import LINE_FLOATS, Target
from demitasse.compiler.passes import costs, decompose, packing, regrouping, reshaping
from demitasse.compiler.passes.correlations import depthwise_filters
from demitasse.compiler.passes.pooling import halves
from demitasse.compiler.passes.static import Static
from demitasse.compiler.passes.zeros import has_many_zeros, nonzero_share
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import Expr, hint, hints, product, round_up

_FEW_ROWS = 4  # up to here a product waits on its weights, so skipping some is what counts
_DEEP = 512  # terms for each thread, beside which adding up the threads' sums costs little
_LEAST_BLOCKS = 16  # for a thread's share of a Winograd gradient, beside which transforming it back costs little
_MOST_SUMS = 4096
_BYTES_PER_TERM = 1024  # of cache: for one panel, the next, and the inputs
_MOST_PARTS = 12
_LONGEST_PART = 6  # taps, of a filter that is too long for Winograd
_DEEPEST_CROSSED = 2048  # terms: its rounding error, and the cache that a tile takes, grow with them
_MANY_ROWS = 32
_MANY_USES = 4  # of weights in one run, as by time steps, which repay packing them anew
_SEPARABLE = 8  # windows that share a pixel along each axis, from which pooling takes one axis at a time
_FEW_PLANES = 8
_DEEPEST_COPIED = 512  # terms of a window, whose copies are on the stack
_LEAST_SPARSE = 32  # channels: with fewer, finding the zeros costs what skipping them saves
_LEAST_TURNED = 256  # terms, beside which turning the sums back costs little
_LEAST_FREE_EXTENT = 32  # a size left to run time is tuned for at least this, whatever size happened to come first


def expected_shape(value: Value) -> tuple[int, ...]:
    extents = (max(hint(size), _LEAST_FREE_EXTENT) if isinstance(size, Expr) else size for size in value.shape[2:])
    return tuple(max(size, 1) for size in (*hints(value.shape[:2]), *extents))


def _suits_winograd(windows: tuple[ops.Window, ...], may_dilate: bool = False) -> bool:
    return len(windows) == 2 and all(w.stride == 1 and (may_dilate or w.dilation == 1) for w in windows)


def _is_given(x: Value) -> bool:
    """Whether it is a row-major array from outside, perhaps padded, scaled or shifted."""
    while isinstance(x.op, ops.Concat | ops.Slice | Map):
        x = max(x.inputs, key=lambda part: hint(part.count)) if isinstance(x.op, ops.Concat) else x.inputs[0]
    return isinstance(x.op, ops.Source)


def _is_source(x: Value) -> bool:
    return isinstance((x.inputs[0] if isinstance(x.op, ops.Slice) else x).op, ops.Source)


def _is_reused(weights: Value, rewriting: Rewriting) -> bool:
    products = sum(isinstance(user.op, ops.Matmul) for user in rewriting.users(weights))
    return products >= _MANY_USES and all(isinstance(size, int) for size in weights.shape)


def _added(sums: Value, parts: int) -> Value:
    """The total of partial sums that lie one above another."""
    shape = (sums.shape[0] // parts, *sums.shape[1:])
    return build.reshape(build.reduce("sum", build.reshape(sums, (parts, *shape)), (0,)), shape) if parts > 1 else sums


def pooling(pool: Value, x: Value) -> Value:
    op, channels = pool.op, x.shape[1]
    assert isinstance(op, ops.Pool)
    if not isinstance(channels, int):
        return decompose.pool(x, op)
    if pool.shape[2:] == (1, 1) and tuple(w.size + w.before for w in op.windows) == x.shape[2:]:
        return decompose.pool(x, op) if any(w.before for w in op.windows) else build.reduce(op.function, x, (2, 3))
    vertical, horizontal = op.windows
    if horizontal.size >= _SEPARABLE * horizontal.stride and vertical.size >= _SEPARABLE * vertical.stride:
        rows = tuned.Stencil((vertical, ops.Window(1)), channels, op.function)(x)
        return tuned.Stencil((ops.Window(1), horizontal), channels, op.function)(rows)
    return tuned.Stencil(op.windows, channels, op.function)(x)


def flattened_images(a: Value) -> Value | None:
    """The images that are a matrix's rows. A product reads them as they lie, and reorders its weights."""
    match a:
        case Value(ops.Reshape(), (x,)) if x.rank > 2 and x.shape[0] == a.shape[0] and x.inputs:
            return x if all(isinstance(size, int) for size in x.shape[1:]) else None
    return None


def is_depthwise(conv: Value) -> bool:
    assert isinstance(conv.op, ops.Conv)
    return 1 < conv.op.groups == conv.shape[1] == conv.inputs[0].shape[1] and len(conv.op.windows) == 2


@dataclass(frozen=True)
class _Chooser:
    target: Target
    threads: int
    force: bool
    is_static: Static = field(default_factory=Static)

    def __call__(self, value: Value, rewriting: Rewriting) -> Value | None:
        match value:
            case Value(ops.Conv()):
                users = rewriting.users(value)
                return None if len(users) == 1 and halves(users[0]) else self.convolution(value)
            case Value(ops.Pool(), (Value(ops.Conv()) as conv,)):
                return self.winograd(conv, pool=2) or pooling(value, rewriting.redo(conv, self.convolution(conv)))
            case Value(ops.Pool(), (x,)):
                return pooling(value, x)
            case Value(ops.ConvFilters() as op, (x, g)):
                return self.conv_filters(x, g, op)
            case Value(ops.Matmul(), (a, b)):
                return self.matmul(a, b, _is_reused(b, rewriting))
            case Value(ops.LRN() as op, (x,)):
                return decompose.local_response(x, op, tuned.ChannelSum(op.size)(x * x))
        return decompose.to_plain_loops(value, rewriting)

    def matmul(self, a: Value, b: Value, is_reused: bool) -> Value:
        filters = b.inputs[0] if isinstance(b.op, ops.Transpose) else build.transpose(b, (1, 0))
        if not (self.is_static(b) or is_reused):
            # Packing is now paid for on every run, so the smaller operand is packed, or both piece by piece.
            if not isinstance(b.op, ops.Transpose) or isinstance(a.op, ops.Transpose):
                first = a.inputs[0] if isinstance(a.op, ops.Transpose) else build.transpose(a, (1, 0))
                return self.contraction(build.aligned(first, 1, 3), build.aligned(b, 1, 3), 1)
            if isinstance(a.shape[0], int) and a.shape[0] < hint(b.shape[1]):
                return build.transpose(self.product(filters, a, (), 1), (1, 0))
        if self.is_static(b) and (x := flattened_images(a)):
            a = build.as_matrix(build.move_axis(x, 1, x.rank - 1), 1)
            filters = build.reshape(filters, (b.shape[1], *x.shape[1:]))
        return self.product(a, filters, (), 1)

    def conv_filters(self, x: Value, g: Value, op: ops.ConvFilters) -> Value:
        x, g = (tuned.Copy(channels_last=True)(y) if _is_source(y) and y.rank > 2 else y for y in (x, g))
        outputs, channels, *taps = op.result(x.shape, g.shape)
        if op.groups == x.shape[1] == g.shape[1]:
            return depthwise_filters(x, g, op, self.target, self.threads)
        if transformed := self.winograd_filters(x, g, op):
            return transformed
        if set(taps) <= {1}:  # already as the filters lie, so their update can be fused
            return self.contraction(*decompose.filter_terms(x, g, op), x.rank - 1, len(taps))
        sums = self.contraction(*decompose.filter_terms(x, g, op), x.rank - 1)
        return build.move_axis(build.reshape(sums, (outputs, *taps, channels)), x.rank - 1, 1)

    def winograd_filters(self, x: Value, g: Value, op: ops.ConvFilters) -> Value | None:
        outputs, channels, *taps = hints(op.result(x.shape, g.shape))
        result, each = expected_shape(g), outputs // op.groups
        choice = _suits_winograd(op.windows) and costs.winograd_filters(
            self.target, result, op.windows, channels, op.groups
        )
        pixels = math.prod(result) // outputs
        direct, _ = self.packed((each, pixels, channels * math.prod(taps)), g, x, op.groups)
        if not choice or not (self.force or choice.cycles < direct.cycles):
            return None
        blocks = pixels // math.prod(choice.block)
        pieces = op.groups * math.prod(math.ceil(side / tuned.FILTER_CHANNELS) for side in (channels, each))
        # Cutting the channels any finer would repeat the transforms.
        parts = max(self.parts(blocks), min(self.threads // pieces, blocks // _LEAST_BLOCKS))
        sums = _added(tuned.WinogradFilters(op.windows, op.groups, choice.tile, choice.block, parts)(x, g), parts)
        by_group = build.transpose(build.reshape(sums, (op.groups, channels * math.prod(taps), each)), (0, 2, 1))
        return build.reshape(by_group, (outputs, channels, *taps))

    def parts(self, depth: int) -> int:
        """A deep sum is cut so that each thread stays on its own images."""
        return max(min(self.threads, depth // (1 if self.force else _DEEP)), 1)

    def packed(self, sizes: tuple[int, int, int], a: Value, b: Value, groups: int = 1) -> tuple[costs.Choice, bool]:
        """For rows, depth and columns: the best packed product, and whether it is turned so as to skip `b`'s zeros."""
        ways = [(sizes, 1.0, False), (sizes, nonzero_share(a), False)]
        if self.force or sizes[1] >= _LEAST_TURNED:
            ways.append((sizes[::-1], nonzero_share(b), True))
        choices = [
            (costs.contraction(self.target, *each, groups, live), is_turned)
            for each, live, is_turned in ways
            if live < 1 or not is_turned
        ]
        return min(choices, key=lambda pair: (self.force and not pair[0].sparse, pair[0].cycles))

    def contraction(self, a: Value, b: Value, depth_axes: int, ones: int = 0) -> Value:
        depth = max(hint(product(a.shape[1 : 1 + depth_axes])), 1)
        rows, columns = (product(y.shape[1 + depth_axes :]) for y in (a, b))
        sizes, parts = (max(hint(rows), 1), depth, max(hint(columns), 1)), self.parts(depth)
        choice, is_turned = self.packed(sizes, a, b)
        op = tuned.Contraction(depth_axes, parts, choice.tile, ones, choice.sparse)
        if not is_turned:
            return _added(op(a, b), parts)
        turned = build.reshape(_added(op(b, a), parts), (a.shape[0], columns, rows))
        return build.reshape(build.transpose(turned, (0, 2, 1)), (a.shape[0] * rows, columns, *(1,) * ones))

    def convolution(self, conv: Value) -> Value:
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        outputs = hint(filters.shape[0])
        if is_depthwise(conv):
            return tuned.Stencil(op.windows, outputs, "dot")(x, packing.panels(filters, 1, self.target.lanes))
        count = math.gcd(op.groups, max(self.target.lanes // (outputs // op.groups), 1))
        return (
            self.winograd(regrouping.merged(x, filters, op, count) if count > 1 else conv)
            or self.strided_winograd(conv)
            or self.winograd_as_images(conv)
            or self.product(x, filters, op.windows, op.groups)
        )

    def product(self, x: Value, filters: Value, windows: tuple[ops.Window, ...], groups: int) -> Value:
        conv = ops.Conv(windows, groups)(x, filters)
        (outputs, *taps), channels = hints(filters.shape), hint(x.shape[1])
        is_matrix = groups == 1 and set(x.shape[2:]) | set(conv.shape[2:]) <= {1} and math.prod(taps) == channels
        if is_matrix and hint(x.shape[0]) <= _FEW_ROWS and not any(w.before or w.after for w in windows):
            return self.matvec(x, filters)
        if crossed := self.crossed(conv):
            return crossed
        is_reused = self.force or math.prod(expected_shape(conv)) >= _MANY_ROWS * outputs
        if (
            groups == 1
            and is_reused
            and x.shape[1] == filters.shape[1]
            and (count := self.depth_parts(channels, math.prod(taps))) > 1
        ):
            return regrouping.summed(self.product(x, regrouping.split_filters(filters, count), windows, count), count)
        choice = self.direct(conv)
        # The few planes of a picture are cheaper to read where they lie than to interleave.
        has_planes = groups == 1 and 1 < channels < _FEW_PLANES and not (choice.pairs or choice.folded) and _is_given(x)
        if planar := has_planes and bool(windows) and windows[-1].size > 1 and windows[-1].dilation == 1:
            filters = build.as_matrix(filters, 1)
        if choice.pairs:
            x, filters = packing.paired(x, 1), packing.paired(filters, 1)
        if not (planar and self.borders(conv, choice)):
            x, windows = build.pad_for(x, windows)
        kinds = {"sparse": choice.sparse, "planar": planar, "pairs": choice.pairs, "folded": choice.folded}
        weights = packing.panels(
            packing.folded(filters) if choice.folded else filters, groups, choice.tile.vectors * self.target.lanes
        )
        return tuned.Gemm(windows, outputs, groups, choice.tile, **kinds)(x, weights)

    def borders(self, conv: Value, choice: costs.Choice) -> bool:
        """Whether to leave a picture unpadded, and copy only the windows that overhang it."""
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        depth = hint(product(filters.shape[1:]))
        if len(op.windows) != 2 or depth > _DEEPEST_COPIED or not _is_source(x):
            return False
        copying = costs.overhanging(self.target, expected_shape(conv), op.windows, depth, choice.tile)
        return self.force or copying < costs.padded_copy(math.prod(expected_shape(x)))

    def crossed(self, conv: Value) -> Value | None:
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        outputs, channels = hint(filters.shape[0]), hint(x.shape[1])
        is_pointwise = op.groups == 1 and all(window == ops.Window(1) for window in op.windows)
        if not (is_pointwise and channels <= _DEEPEST_CROSSED and self.is_static(filters)):
            return None
        direct, pixels = self.direct(conv), math.prod(expected_shape(conv)) // outputs
        live = nonzero_share(x) if channels >= _LEAST_SPARSE else 1
        choice = costs.crossed(self.target, pixels, channels, outputs, live, self.threads)
        pays = self.target.has_adders and choice.cycles < direct.cycles
        if direct.pairs or not (channels <= outputs if self.force else pays):
            return None
        operands = packing.crossed_panels(filters, choice.tile.vectors * self.target.lanes)
        return tuned.Crossed(outputs, choice.tile, choice.sparse)(x, *operands)

    def depth_parts(self, channels: int, depth: int) -> int:
        """A sum so deep that a panel of its weights would leave the cache is formed in parts."""
        most = LINE_FLOATS * 4 if self.force else self.target.l2_bytes // _BYTES_PER_TERM
        counts = [count for count in range(1, _MOST_PARTS + 1) if channels % (count * LINE_FLOATS) == 0]
        worthwhile = depth >= 2 * most and counts and not self.target.multiplies_pairs
        return next((count for count in counts if depth <= count * most), counts[-1]) if worthwhile else 1

    def matvec(self, x: Value, filters: Value) -> Value:
        """Memory delivers long reads fastest, so there is one panel for each thread, if its sums fit in cache."""
        outputs, pairs = hint(filters.shape[0]), self.target.precision == "bf16" and self.is_static(filters)
        count = max(min(self.threads, outputs // (8 * LINE_FLOATS)), 1)
        count *= math.ceil(outputs / count / _MOST_SUMS)
        weights = packing.panels(filters, 1, hint(round_up(-(-outputs // count), LINE_FLOATS * (1 + pairs))))
        return tuned.Gemv(outputs, pairs)(x, packing.paired_lines(weights) if pairs else weights)

    def direct(self, conv: Value) -> costs.Choice:
        """Plain, folded, skipping zeros or in pairs of bfloat16s, whichever is cheapest."""
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        outputs, channels, *taps = hints(filters.shape)
        pixels, depth = math.prod(expected_shape(conv)) // outputs, channels * math.prod(taps)
        choice = costs.direct(self.target, pixels, depth, outputs, op.groups, 1, self.threads)
        is_even = channels % 2 == 0 and x.shape[1] // op.groups == filters.shape[1]
        if is_even and (folded := costs.folded(self.target, pixels, depth, outputs, op.groups)):
            choice = folded if folded.cycles < choice.cycles else choice
        if (self.force or (channels >= _LEAST_SPARSE and depth >= 2 * _LEAST_SPARSE)) and has_many_zeros(x):
            sparse = costs.direct(self.target, pixels, depth, outputs, op.groups, nonzero_share(x), self.threads)
            choice = sparse if self.force or sparse.cycles < choice.cycles else choice
        if self.target.multiplies_pairs and op.groups == 1 and is_even:
            paired = costs.in_pairs(self.target, pixels, depth, outputs, math.prod(expected_shape(x)))
            return paired if self.force or paired.cycles < choice.cycles else choice
        return choice

    def winograd(self, conv: Value, pool: int = 1, to_beat: float | None = None) -> Value | None:
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        outputs, channels, *_ = hints(filters.shape)
        if not _suits_winograd(op.windows, may_dilate=pool == 1) or op.groups == outputs > 1:
            return None
        if max(window.size for window in op.windows) >= costs.MOST_POINTS:
            if pool > 1:
                return None
            terms = reshaping.with_short_filters(x, filters, op, _LONGEST_PART)
            return self.winograd_sum(terms, to_beat or self.direct(conv).cycles)
        shape, learns = expected_shape(conv), not self.is_static(filters)
        choice = costs.winograd(self.target, shape, op.windows, channels, op.groups, pool, self.threads, learns)
        padding = costs.PADDING_CYCLES * any(window.before or window.after for window in op.windows)
        if not choice or not (self.force or choice.cycles < (to_beat or self.direct(conv).cycles + padding)):
            return None
        if op.groups == 1 and (count := self.depth_parts(channels, channels)) > 1:
            parts = ops.Conv(op.windows, count)(x, regrouping.split_filters(filters, count))
            return None if pool > 1 else regrouping.summed(self.convolution(parts), count)
        weights = packing.winograd_panels(filters, op.groups, choice.tile.vectors * self.target.lanes, choice.block)
        return tuned.Winograd(op.windows, outputs, op.groups, choice.tile, choice.block, pool)(x, weights)

    def strided_winograd(self, conv: Value) -> Value | None:
        """Worth a further copy of the input where the filters are much wider than the stride, as in first layers."""
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        if op.groups > 1 or any(
            w.stride == 1 or w.size <= w.stride or w.dilation > 1 or w.before < 0 for w in op.windows
        ):
            return None
        copying = costs.COPY_CYCLES * math.prod(expected_shape(x))
        return self.winograd(reshaping.without_stride(x, filters, op), to_beat=self.direct(conv).cycles - copying)

    def winograd_as_images(self, conv: Value) -> Value | None:
        op, (x, filters) = conv.op, conv.inputs
        assert isinstance(op, ops.Conv)
        if len(op.windows) in (0, 2):
            return None
        terms = reshaping.as_images(x, filters, op)
        copying = costs.COPY_CYCLES * math.prod(expected_shape(terms[0].inputs[0])) * (len(op.windows) > 2)
        images = self.winograd_sum(terms, self.direct(conv).cycles - len(terms) * copying)
        return images and reshaping.from_images(images, conv)

    def winograd_sum(self, terms: list[Value], to_beat: float) -> Value | None:
        """If each convolution is faster by Winograd than its share of so many cycles."""
        weights, transformed = sum(hint(term.inputs[1].count) for term in terms), []
        for term in terms:
            if not (each := self.winograd(term, to_beat=to_beat * hint(term.inputs[1].count) / weights)):
                return None
            transformed.append(each)
        return reduce(tuned.RunningSum(), transformed)


def choose_algorithms(graph: Graph, target: Target, threads: int = 1, tuning: str = "auto") -> Graph:
    """`tuning` "force" takes Winograd's algorithms however small the net, and "off" plain loops; both are for tests."""
    weights = sum(4 * hint(value.count) for value in graph if isinstance(value.op, ops.Parameter))
    target = costs.with_weights_of(target, weights)
    return graph.rewrite(decompose.to_plain_loops if tuning == "off" else _Chooser(target, threads, tuning == "force"))
