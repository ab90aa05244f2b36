"""Estimating the time of a packed convolution, to choose its tile."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from demitasse.codegen.gpu.pipelining import pipelining, slab_words
from demitasse.codegen.targets import Target
from demitasse.ir.gpu import SLAB, Crew
from demitasse.ir.tuned import Tile


class Product(NamedTuple):
    rows: int
    columns: int  # of each group
    slabs: int
    groups: int
    taps: int


class Choice(NamedTuple):
    tile: Tile
    crew: Crew
    parts: int = 1


# Rows, columns, warps down and warps deep: for products with many tiles, and then for those with few.
_SHAPES = [
    *((128, columns, 4, 1) for columns in (128, 96, 64, 48, 32)),
    *((64, columns, 4, 1) for columns in (64, 32, 16)),
    *((rows, columns, 1, deep) for rows in (32, 16) for columns in (32, 16) for deep in (4, 8)),
    (16, 64, 1, 8),
]
_MOST_SUMS = {"fp32": 1536, "tf32": 3072, "fp16": 4096, "bf16": 4096}  # that leave a warp registers for its factors
_MOST_SUMS_TOGETHER = _MOST_SUMS | {"fp32": 2048}  # a warpgroup leaves its weights in shared memory
_LEAST_ROUNDS = 4  # in a part

# In cycles, fitted to timings of single layers on an H200.
# The first two are for 16 rows by one panel and slab, on one of four cores.
_MULTIPLY = {"fp32": 177, "tf32": 23, "fp16": 51, "bf16": 51}
_MULTIPLY_TOGETHER = {"fp32": 104, "tf32": 16, "fp16": 8, "bf16": 8}
_PER_PANEL = {"fp32": 18, "tf32": 57, "fp16": 7, "bf16": 7}  # to read its weights, and split or round them
_PER_ROUND, _PER_ROWS = 28, 103  # a warp's other instructions: in each round, and there for each 16 rows
_LATENCY, _PER_BLOCK, _PER_KERNEL = 552, 1509, 2969
_LATE_START = 3000  # of warpgroups, which do not overlap the kernel before; fitted to whole nets
_READ_BYTES, _WRITTEN_BYTES = 60, 38  # per cycle and multiprocessor


def _tiles(product: Product, tile: Tile) -> int:
    return product.groups * math.ceil(product.rows / tile.rows) * math.ceil(product.columns / tile.vectors)


def choices(target: Target, product: Product) -> Iterator[Choice]:
    for rows, columns, down, deep in _SHAPES:
        crew = Crew(down, deep, deep == 1 and target.has_warpgroups)
        if rows * columns // down <= (_MOST_SUMS_TOGETHER if crew.together else _MOST_SUMS)[target.precision]:
            tile, most = Tile(rows, columns), product.slabs // (_LEAST_ROUNDS * deep)
            filling = (min(each * target.multiprocessors // _tiles(product, tile), most) for each in range(3))
            for parts in sorted({max(n, 1) for n in filling}):
                yield Choice(tile, crew, parts)


def cycles(target: Target, product: Product, choice: Choice) -> float:
    """For the busiest multiprocessor, which both works and waits, for one wave of blocks after another."""
    tile, crew, parts = choice
    plan, slabs = pipelining(tile, crew, target.precision), math.ceil(product.slabs / parts)
    blocks, rounds = math.ceil(parts * _tiles(product, tile) / target.multiprocessors), math.ceil(slabs / crew.deep)
    multiply = (_MULTIPLY_TOGETHER if crew.together else _MULTIPLY)[target.precision]
    issuing = plan.heights * (plan.panels * multiply + _PER_ROWS) + plan.panels * _PER_PANEL[target.precision]
    issuing += _PER_ROUND
    # With several taps, about half of the rows' reads find their pixel cached.
    fetching = 4 * (tile.rows * SLAB / min(product.taps, 2) + slab_words(tile, target.precision)) / _READ_BYTES
    busy = max(math.ceil(blocks * crew.down * crew.deep / 4) * rounds * issuing, blocks * slabs * fetching)
    waiting = math.ceil(blocks / plan.resident) * (_PER_BLOCK + rounds * _LATENCY / plan.ahead)
    storing = blocks * tile.rows * tile.vectors * 4 / _WRITTEN_BYTES
    return busy + storing + waiting + (parts > 1) * (_PER_KERNEL + storing) + crew.together * _LATE_START


def choose(target: Target, product: Product) -> Choice:
    return min(choices(target, product), key=lambda choice: cycles(target, product, choice))
