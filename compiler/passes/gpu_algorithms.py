"""Choosing a GPU's algorithm, and its tile, for each convolution, product, pooling and LRN."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from demitasse.codegen.targets import Target
from demitasse.compiler.passes import decompose, gpu_costs, gpu_packing
from demitasse.compiler.passes.algorithms import expected_shape, flattened_images, is_depthwise, pooling
from demitasse.compiler.passes.correlations import depthwise_filters
from demitasse.compiler.passes.static import Static
from demitasse.ir import build, gpu, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.tuned import Tile
from demitasse.ir.value import Value
from demitasse.support.sizes import Shape, Size, ceil_div, divides, hint, hints, maximum, minimum, product

# These follow from the hardware's proportions. Only `_WAVE_TERMS` has been fitted to timings.
_TILES = [Tile(*sides) for sides in ((128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 128), (32, 64))]
_BUSY_AREA = 128 * 128  # sums in progress that keep one multiprocessor's arithmetic busy
_FETCH_COST = 16  # multiply-adds that take as long as fetching one factor
_LEAST_SHARE = 4 * gpu.STAGE  # terms in a part, beside which storing its sums costs little
_WAVE_TERMS = 128  # that take as long as starting a wave of blocks, and storing and adding up their sums
_MOST_WAVES = 6  # that are added so as to fill the last one
_MANY_ROWS, _MANY_PRODUCTS = 1024, 2**28  # beside which a pass over the weights, and its launch, cost little
_FEW_ROWS = 2  # up to here a product only waits on its weights, and a reduction reads them as fast


def _waves(tiles: int, at_once: int, depth: int) -> int:
    """How many times to fill the GPU with parts of these tiles. A last wave that is part empty takes just as long."""
    fewest = math.ceil(tiles / at_once)
    counts = range(fewest, fewest + _MOST_WAVES)
    return min(counts, key=lambda waves: waves * (depth / (waves * at_once // tiles) + _WAVE_TERMS))


@dataclass(frozen=True)
class _Chooser:
    target: Target
    force: bool
    is_static: Static = field(default_factory=Static)

    def __call__(self, value: Value, rewriting: Rewriting) -> Value | None:
        match value:
            case Value(ops.Conv() as op, (x, filters)) if is_depthwise(value):
                return tuned.Stencil(op.windows, op.groups, "dot")(x, build.transpose(filters, (1, 2, 3, 0)))
            case Value(ops.Conv() as op, (x, filters)) if self.packs(filters, product(value.shape) // value.shape[1]):
                return self.packed(op, x, filters)
            case Value(ops.Conv() as op, (x, filters)):
                return self.convolution(value, op, x, filters)
            case Value(ops.ConvFilters() as op, (x, g)) if op.groups == x.shape[1] == g.shape[1]:
                return depthwise_filters(x, g, op, self.target)
            case Value(ops.ConvFilters() as op, (x, g)):
                return self.filters(value, op, x, g)
            case Value(ops.Matmul(), (a, b)) if self.packs(b, a.shape[0]):
                return self.packed_matmul(a, b)
            case Value(ops.Matmul(), (a, b)) if self.force or hint(a.shape[0]) > _FEW_ROWS:
                return self.matmul(a, b)
            case Value(ops.Pool(), (x,)):
                return pooling(value, x)
            case Value(ops.LRN() as op, (x,)):
                return decompose.local_response(x, op, gpu.ChannelWindow(op.size)(x * x))
        return _plainly(value, rewriting)

    def packs(self, weights: Value, rows: Size) -> bool:
        """Weights that change are packed on every run, which only a large product pays for."""
        if self.target.precision == "fp32" and not self.target.splits_floats:
            return False
        if not all(isinstance(size, int) and size for size in weights.shape):
            return False
        return (
            self.is_static(weights)
            or (self.force and weights.rank > 2)
            or (hint(rows) >= _MANY_ROWS and hint(rows * weights.count) >= _MANY_PRODUCTS)
        )

    def packed(self, op: ops.Conv, x: Value, filters: Value) -> Value:
        conv, (outputs, channels, *taps) = op(x, filters), hints(filters.shape)
        rows, slabs = math.prod(expected_shape(conv)) // outputs, gpu_packing.slabs(filters)
        sizes = gpu_costs.Product(rows, outputs // op.groups, slabs, op.groups, math.prod(taps))
        tile, crew, most = gpu_costs.choose(self.target, sizes)
        # A larger batch has more tiles, and needs fewer parts.
        parts = maximum(minimum(most, most * rows // maximum(conv.count // outputs, 1)), 1) if most > 1 else 1
        weights = gpu_packing.fragments(filters, op.groups, self.target.precision, crew.together)
        chunk = gpu_packing.chunk(filters)
        # The few planes of a picture are cheaper to read where they lie than to interleave.
        planar = bool(taps) and channels == x.shape[1] and channels < 4 and not x.inputs
        algorithm = partial(gpu.PackedConv, op.windows, outputs, op.groups, tile, crew=crew, chunk=chunk, planar=planar)
        return self.in_parts(lambda n: algorithm(n)(x, weights), conv.shape, min(slabs, 2) if self.force else parts)

    def packed_matmul(self, a: Value, b: Value) -> Value:
        filters = build.transpose(b, (1, 0))
        if x := flattened_images(a):
            pair = (x, build.reshape(filters, (b.shape[1], *x.shape[1:])))
            a, filters = (build.as_matrix(build.move_axis(y, 1, y.rank - 1), 1) for y in pair)
        return self.packed(ops.Conv(()), a, filters)

    def convolution(self, conv: Value, op: ops.Conv, x: Value, filters: Value) -> Value:
        outputs, weights = hint(conv.shape[1]), build.move_axis(filters, 1, filters.rank - 1)
        sizes = (product([conv.shape[0], *conv.shape[2:]]), outputs // op.groups, product(filters.shape[1:]))
        # 16-bit factors that are fetched one by one need more registers than the oblong tiles leave.
        is_tight = self.target.precision in ("fp16", "bf16") and hint(filters.shape[1]) % 4
        tiles = [tile for tile in _TILES if not (is_tight and {tile.rows, tile.vectors} == {64, 128})]
        tile = self.tile(math.prod(expected_shape(conv)) // outputs, *hints(sizes[1:]), groups=op.groups, tiles=tiles)
        return self.in_parts(
            lambda parts: gpu.BlockConv(op.windows, outputs, op.groups, tile, parts)(x, weights),
            conv.shape,
            self.parts(tile, op.groups, *sizes),
        )

    def filters(self, value: Value, op: ops.ConvFilters, x: Value, g: Value) -> Value:
        sizes = (g.shape[1] // op.groups, product(value.shape[1:]), product([g.shape[0], *g.shape[2:]]))
        fills_tile = divides(4, sizes[0]) and (self.force or 2 * hint(sizes[0]) > gpu.WARPGROUP_TILE.rows)
        together = fills_tile and self.target.has_warpgroups and self.target.splits_floats
        tile = gpu.WARPGROUP_TILE if together else self.tile(*hints(sizes), groups=op.groups, in_waves=True)
        return self.in_parts(
            lambda parts: gpu.BlockFilters(op.windows, op.groups, tile, parts, together)(x, g),
            value.shape,
            self.parts(tile, op.groups, *sizes, in_waves=True),
        )

    def matmul(self, a: Value, b: Value) -> Value:
        shape, first = (a.shape[0], b.shape[1]), build.transpose(a, (1, 0))
        tile = self.tile(*hints([*shape, b.shape[0]]), groups=1)
        return self.in_parts(
            lambda parts: tuned.Contraction(1, parts, tile)(build.aligned(first, 1, 3), build.aligned(b, 1, 3)),
            shape,
            self.parts(tile, 1, *shape, b.shape[0]),
        )

    def tile(
        self, rows: int, columns: int, depth: int, *, groups: int, tiles: Sequence[Tile] = (), in_waves: bool = False
    ) -> Tile:
        def cost(tile: Tile) -> float:
            """In multiply-adds, for the busiest multiprocessor."""
            parts = hint(self.parts(tile, groups, rows, columns, depth, in_waves=in_waves))
            area = tile.rows * tile.vectors
            blocks = parts * groups * math.ceil(rows / tile.rows) * math.ceil(columns / tile.vectors)
            each = (area + _FETCH_COST * (tile.rows + tile.vectors)) * depth / parts + area * _FETCH_COST * 2
            return math.ceil(blocks / self.target.multiprocessors) * each

        return min(tiles or _TILES, key=cost)

    def parts(self, tile: Tile, groups: int, rows: Size, columns: Size, depth: Size, *, in_waves: bool = False) -> Size:
        """As many as fill the GPU. If the sizes at hand need only one, so do all.

        It may be filled several times `in_waves`, but a result that grows with the batch would then swell the arena.
        """
        blocks = maximum(groups * ceil_div(rows, tile.rows) * ceil_div(columns, tile.vectors), 1)
        wanted = self.target.multiprocessors * _BUSY_AREA // (tile.rows * tile.vectors)
        if in_waves and isinstance(blocks, int):
            wanted *= _waves(blocks, wanted, hint(depth))
        limits = (3, ceil_div(depth, gpu.STAGE)) if self.force else (wanted // blocks, depth // _LEAST_SHARE)
        parts = maximum(minimum(*limits), 1)
        return parts if hint(parts) > 1 else 1

    @staticmethod
    def in_parts(sums: Callable[[Size], Value], shape: Shape, parts: Size) -> Value:
        return sums(1) if parts == 1 else gpu.PartSum(parts, shape)(sums(parts))


def _plainly(value: Value, rewriting: Rewriting) -> Value | None:
    if isinstance(value.op, tuned.ChannelSum):
        return gpu.ChannelWindow(value.op.size)(*value.inputs)
    return decompose.to_plain_loops(value, rewriting)


def choose_gpu_algorithms(graph: Graph, target: Target, tuning: str = "auto") -> Graph:
    """`tuning` "force" tiles and splits every product, and "off" takes plain loops; both are for tests."""
    return graph.rewrite(_plainly if tuning == "off" else _Chooser(target, tuning == "force"))
