"""How far ahead a packed convolution can fetch, and how many of its blocks fit a multiprocessor."""

from dataclasses import dataclass

from demitasse.ir.gpu import PANEL, SLAB, Crew
from demitasse.ir.tuned import Tile

_REGISTERS = 65536  # of a multiprocessor
_MOST_REGISTERS = 255  # of a thread
_SHARED_WORDS = 12 * 1024  # of a block
_MOST_AHEAD, _LONGEST_RING = 3, 4
_FACTOR_REGISTERS = {"fp32": 22, "tf32": 12, "fp16": 4, "bf16": 4}  # for each of a lane's rows, and for its weights


@dataclass(frozen=True)
class Pipelining:
    heights: int  # a warp's rows and columns, in PANELs
    panels: int
    ahead: int  # slabs that a warp has asked for beyond the one that it multiplies
    ring: int  # slabs of weights in shared memory; 0 if each warp reads its own
    resident: int  # blocks


def slab_words(tile: Tile, precision: str) -> int:
    return tile.vectors * SLAB // (2 if precision in ("fp16", "bf16") else 1)


def pipelining(tile: Tile, crew: Crew, precision: str) -> Pipelining:
    heights, panels, threads = tile.rows // crew.down // PANEL, tile.vectors // PANEL, 32 * crew.down * crew.deep
    low_slabs = 2 * (crew.together and precision == "fp32")
    ring = min(_SHARED_WORDS // slab_words(tile, precision) - low_slabs, _LONGEST_RING) if crew.deep == 1 else 0
    # A thread's registers: for sums, factors and addresses; and for each slab that it has asked for.
    fixed = 8 * heights * panels + _FACTOR_REGISTERS[precision] * (1 + 2 * heights) + 44 + 6 * heights
    each = 16 * heights + (0 if ring else slab_words(tile, precision) // 32)
    # Blocks that share weights are many, and hide one another's waits.
    ahead = max(2 // heights if ring else min((_MOST_REGISTERS - fixed) // each, _MOST_AHEAD), 1)
    return Pipelining(heights, panels, ahead, ring, max(_REGISTERS // (threads * (fixed + ahead * each)), 1))
