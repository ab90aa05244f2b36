"""Estimates, in cycles of one core, by which tiles and algorithms are chosen."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from demitasse.codegen.targets import LINE_FLOATS, Target
from demitasse.ir.ops import Window
from demitasse.ir.tuned import (
    DEPTH_STEP,
    FILTER_CHANNELS,
    Tile,
    masked_terms,
    splits_weights,
    tiles_per_pass,
    winograd_blocks,
)
from demitasse.support.sizes import hints

# A core is taken to start two multiply-adds and two loads a cycle, each multiply-add lasting four. The other figures
# were fitted to timings of single layers on Zen 3.
_FMA_LATENCY = 4
_TILE_OVERHEAD = 25
_SHARED_LINE_CYCLES = 5  # for a line of outputs that two panels write
_COLD_PANELS = 3
_SEARCH_CYCLES = 1  # to find the next term that is not zero
_TALL = 1.5  # rows for each vector, beyond which a sparse tile waits on its scattered inputs
_MARKING_CYCLES = 3  # per vector of inputs, to find its zeros
_STRIDED_CYCLES = 1.5  # for a term whose inputs are on a line of their own, as in a packed product
_CACHE_VECTORS_PER_CYCLE = 0.6  # from the outer caches
_OUTER_BANDWIDTH = 14  # bytes per cycle, from the last cache
_CACHED_NET = 4  # times the second-level cache: weights that stay in the last one, once transformed
_NEAREST_BYTES = 20 * 1024  # of weights that stay in the nearest one
_NEAR_SHARE = 0.55  # of its arithmetic's time, for which a tile then waits on the caches
_INSTRUCTIONS_PER_CYCLE = 4
_LIST_INSTRUCTIONS = 5  # to take a term from a list
_POINT_CYCLES = 4  # per Winograd point and vector, on the way in or out
_FAR_POINT_CYCLES = 6  # if the images outgrow the cache
_PACKING_CYCLES = 4  # per vector of a packed product's operands, or of their points
_SCALING_CYCLES = 4  # per vector of the inputs of a crossed product, and as much again to drop its zeros
_SCALING_OVERHEAD = 450  # per tile of them
_LOADING_CYCLES = 0.7  # for a multiply-add with a load of its own
_MASK_OVERHEAD = 40  # mostly the end of a loop that nothing can foresee
_WIDEST_ROW = 12  # vectors
_FOLDING_CYCLES = 0.5  # per vector of sums
_ROUNDING_CYCLES = 3  # per vector
_GATHERING_CYCLES = 2  # per element of a window that overhangs
_STREAMING_CYCLES = 0.7  # per element, for a copy in order
COPY_CYCLES = 1.5  # per element, for a copy that reorders them
PADDING_CYCLES = 10_000  # for the steps that write zeros around the direct algorithm's input
MOST_POINTS = 8  # per axis: beyond this, Winograd's rounding error passes 1e-5 of the largest output


@dataclass(frozen=True)
class Choice:
    cycles: float
    tile: Tile
    block: tuple[int, ...] = ()  # Winograd's outputs per block; none for the direct algorithm
    sparse: bool = False
    pairs: bool = False
    folded: bool = False


def with_weights_of(target: Target, weight_bytes: int) -> Target:
    """A small net's weights never come from further than the outer cache."""
    is_cached = weight_bytes <= _CACHED_NET * target.l2_bytes
    return replace(target, bandwidth=_OUTER_BANDWIDTH) if is_cached else target


def _tiles(target: Target) -> Iterator[Tile]:
    """The sums, a term's weights or inputs, and one of the others must fit the registers; rows, the address ones."""
    for rows, vectors in itertools.product(range(8, 0, -1), range(1, 7)):
        if rows * vectors + min(rows, vectors) + 1 <= target.registers:
            yield Tile(rows, vectors)


def _live_share(rows: int, live: float) -> float:
    """Of channels in which a share of the elements are `live`, those that are in any of so many neighbouring pixels."""
    return 0.4 + 0.4 * live + 0.04 * math.log(rows) if live < 1 else 1


def _with_fetching(target: Target, compute: float, panels: int, panel_floats: int) -> float:
    fetch = panels * panel_floats * 4 / target.bandwidth
    # Nothing has sent for the first panels.
    return max(compute, fetch) + min(compute, fetch) / 3 + _COLD_PANELS * fetch / panels


@lru_cache(maxsize=4096)
def _product(
    target: Target,
    rows: int,
    depth: int,
    columns: int,
    count: int,
    cached: bool = False,
    live: float = 1,
    one_panel: bool = False,
    sharers: float = 1,
    swept: bool = False,
) -> Choice:
    """The best tile for `count` matrix products, each with weights of its own and cut up among `sharers` threads.

    If they are `swept`, many tiles in turn take each panel; if not all terms are `live`, each span of one.
    """
    sparse = live < 1

    def cycles(tile: Tile) -> float:
        width = tile.vectors * target.lanes
        arithmetic, loads = tile.rows * tile.vectors / 2, (tile.rows + tile.vectors) / 2
        is_near = sparse or (swept and 4 * depth * width <= _NEAREST_BYTES)
        streaming = _NEAR_SHARE * arithmetic if is_near else tile.vectors / _CACHE_VECTORS_PER_CYCLE
        issuing = (2 * (arithmetic + loads) + _LIST_INSTRUCTIONS * sparse) / _INSTRUCTIONS_PER_CYCLE
        # No bound is ever quite hidden behind another.
        step = max(arithmetic, loads, streaming, issuing, _FMA_LATENCY) + (loads + streaming) / 16
        step += _SEARCH_CYCLES * sparse * max(tile.rows / tile.vectors / _TALL, 1)
        step += _STRIDED_CYCLES * cached
        panels = count * math.ceil(columns / width)
        each = depth * step * _live_share(tile.rows, live) + _TILE_OVERHEAD + 2 * arithmetic
        each += _SHARED_LINE_CYCLES * tile.rows * (swept and width < columns and width % LINE_FLOATS != 0)
        tiles = math.ceil(rows / tile.rows)
        compute, idle = tiles * panels * each, max(sharers * count / (tiles * panels), 1)
        if swept and tiles >= sharers >= 1 and not splits_weights(columns, rows):  # some threads have a tile more
            idle = math.ceil(tiles / sharers) * sharers / tiles
        return idle * (compute if cached else _with_fetching(target, compute, panels, depth * width))

    tiles = (tile for tile in _tiles(target) if not one_panel or tile.vectors == math.ceil(columns / target.lanes))
    return min((Choice(cycles(tile), tile, sparse=sparse) for tile in tiles), key=lambda choice: choice.cycles)


def direct(target: Target, pixels: int, depth: int, outputs: int, groups: int, live: float, threads: int) -> Choice:
    sharers = threads / groups
    product = _product(target, pixels, depth, outputs // groups, groups, live=live, sharers=sharers, swept=True)
    marking = product.sparse * groups * pixels * depth / target.lanes * _MARKING_CYCLES
    return replace(product, cycles=product.cycles + marking)


def padded_copy(elements: int) -> float:
    return PADDING_CYCLES + elements * _STREAMING_CYCLES


def overhanging(target: Target, result: tuple[int, ...], windows: tuple[Window, ...], depth: int, tile: Tile) -> float:
    """For copying the windows of each tile that has a pixel on the border, once for each panel."""
    batch, outputs, height, width = result
    rows, columns = (math.ceil(max(w.before, 0) / w.stride) + max(w.after, 0) // w.stride for w in windows)
    pixels = min(rows * width + (columns + tile.rows - 1) * height, height * width)
    return batch * pixels * math.ceil(outputs / tile.vectors / target.lanes) * depth * _GATHERING_CYCLES


def folded(target: Target, pixels: int, depth: int, outputs: int, groups: int) -> Choice | None:
    """The direct algorithm with two terms in each vector, if all of a group's outputs then fit in one tile."""
    vectors = math.ceil(2 * outputs / groups / target.lanes)
    if all(tile.vectors != vectors for tile in _tiles(target)):
        return None
    product = _product(target, pixels, depth // 2, 2 * outputs // groups, groups, one_panel=True)
    return Choice(product.cycles + groups * pixels * vectors * _FOLDING_CYCLES, product.tile, folded=True)


def in_pairs(target: Target, pixels: int, depth: int, outputs: int, inputs: int) -> Choice:
    """The direct algorithm on bfloat16s, to which so many `inputs` must first be rounded."""
    product = _product(target, pixels, depth // 2, outputs, 1)
    return Choice(product.cycles + inputs / target.lanes * _ROUNDING_CYCLES, product.tile, pairs=True)


@lru_cache(maxsize=4096)
def crossed(target: Target, pixels: int, depth: int, outputs: int, live: float, threads: int) -> Choice:
    """Winograd's inner product, on a core that starts two additions a cycle beside its multiply-adds."""
    sparse = live < 1

    def cycles(tile: Tile) -> float:
        sums, width = tile.rows * tile.vectors, tile.vectors * target.lanes
        loads, streaming = 3 * (tile.rows + tile.vectors) / 2, 3 * tile.vectors / _CACHE_VECTORS_PER_CYCLE
        step = max(sums + sparse * tile.vectors / 2, loads, streaming) + (loads + streaming) / 8
        steps, panels = math.ceil(depth / 3) * _live_share(tile.rows, live), math.ceil(outputs / width)
        packing = tile.rows * depth / target.lanes * _SCALING_CYCLES * (1 + sparse) + _SCALING_OVERHEAD
        tiles = math.ceil(pixels / tile.rows)
        repeats = min(threads if splits_weights(outputs, pixels) else math.ceil(threads / tiles), panels)
        each = repeats * packing + panels * (steps * step + _TILE_OVERHEAD + 2 * sums)
        return _with_fetching(target, tiles * each, panels, depth * width)

    # Three rows of weights, the inputs and their sums take registers too; and a tile's rows must fit in one vector.
    tiles = [Tile(rows, vectors) for rows in range(min(target.lanes, 10), 1, -1) for vectors in range(1, 4)]
    fitting = (tile for tile in tiles if (tile.rows + 3 + sparse) * tile.vectors + 5 + 2 * sparse <= target.registers)
    return min((Choice(cycles(tile), tile, sparse=sparse) for tile in fitting), key=lambda choice: choice.cycles)


def _row_by_row(target: Target, rows: int, depth: int, columns: int, count: int, live: float) -> Choice:
    """Each row skips its own zeros, so each multiply-add needs a load."""

    def cycles(tile: Tile) -> float:
        terms, step = masked_terms(tile.vectors * target.lanes), max(_LOADING_CYCLES * (tile.vectors + 1), _FMA_LATENCY)
        each = depth * live * step + math.ceil(depth / terms) * (_MASK_OVERHEAD + 2 * tile.vectors)
        return count * rows * math.ceil(columns / tile.vectors / target.lanes) * each

    tiles = (Tile(1, vectors) for vectors in range(1, min(target.registers - 2, _WIDEST_ROW) + 1))
    return min((Choice(cycles(tile), tile, sparse=True) for tile in tiles), key=lambda choice: choice.cycles)


def contraction(target: Target, rows: int, depth: int, columns: int, groups: int = 1, live: float = 1) -> Choice:
    """It is sparse if only a share of the rows' terms are `live`."""
    sizes = (target, rows, depth, columns, groups)
    product = _row_by_row(*sizes, live) if live < 1 else _product(*sizes, cached=True)
    return replace(product, cycles=product.cycles + groups * depth * (rows + columns) / target.lanes * _PACKING_CYCLES)


def _blocks(
    result: tuple[int, ...], windows: tuple[Window, ...], multiple: int
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Each Winograd block that saves anything, its number of points, and how many cover the result."""
    batch, _, *extents = result
    sizes, dilations = [window.size for window in windows], [window.dilation for window in windows]
    lengths = [range(multiple, (MOST_POINTS + 1 - size if size > 1 else multiple) + 1, multiple) for size in sizes]
    for block in itertools.product(*lengths):
        if min((length for length, size in zip(block, sizes, strict=True) if size > 1), default=1) > 1:
            points = math.prod(length + size - 1 for length, size in zip(block, sizes, strict=True))
            yield block, points, batch * math.prod(hints(map(winograd_blocks, extents, block, dilations)))


def winograd(
    target: Target,
    result: tuple[int, ...],
    windows: tuple[Window, ...],
    channels: int,
    groups: int,
    multiple: int,
    threads: int,
    learns: bool,
) -> Choice | None:
    """The best block, in multiples of `multiple`, for these `windows` over `channels` per group.

    If the layer `learns`, its filters are transformed on every run.
    """
    depth, outputs = math.ceil(channels / DEPTH_STEP) * DEPTH_STEP, result[1] // groups
    vectors_in, vectors_out = (groups * math.ceil(side / target.lanes) for side in (channels, outputs))
    is_small = 4 * math.prod(result) * (1 + channels / outputs) <= target.l2_bytes // 2
    point_cycles = _POINT_CYCLES if is_small else _FAR_POINT_CYCLES
    sharers, choices = max(threads / groups, 1), []
    for block, points, blocks in _blocks(result, windows, multiple):
        products = _product(target, blocks, depth, outputs, groups * points, sharers=threads / groups)
        inward, outward = (blocks * points * vectors * point_cycles for vectors in (vectors_in, vectors_out))
        cycles, tiles = products.cycles + inward + outward, math.ceil(blocks / products.tile.rows)
        # Threads that share a tile of blocks each transform its inputs, and else some may have a tile more.
        by_panels = (min(sharers, math.ceil(outputs / products.tile.vectors / target.lanes)) - 1) * inward
        by_rows = (sharers / tiles - 1) * inward if tiles < sharers else -tiles % sharers / tiles * cycles
        weight_bytes = 4 * points * depth * result[1]
        is_far = weight_bytes > target.l2_bytes and tiles <= tiles_per_pass(weight_bytes, target.l2_bytes)
        cycles += by_panels if is_far else min(by_panels, by_rows)
        choices.append(Choice(cycles + learns * 2 * weight_bytes / target.bandwidth, products.tile, block))
    return min(choices, key=lambda choice: choice.cycles, default=None)


def winograd_filters(
    target: Target, result: tuple[int, ...], windows: tuple[Window, ...], channels: int, groups: int
) -> Choice | None:
    """Likewise for the gradient of those filters. Each side is transformed again for each piece of the other."""
    sides = (channels, result[1] // groups)
    vectors = sum(
        math.ceil(side / target.lanes) * math.ceil(other / FILTER_CHANNELS) for side, other in (sides, sides[::-1])
    )
    filters = channels * math.ceil(sides[1] / target.lanes)
    choices = []
    for block, points, blocks in _blocks(result, windows, 1):
        products = _product(target, channels, blocks, sides[1], groups * points, cached=True)
        transforms = groups * points * (blocks * vectors + filters) * _PACKING_CYCLES
        choices.append(Choice(products.cycles + transforms, products.tile, block))
    return min(choices, key=lambda choice: choice.cycles, default=None)
