"""Weights rearranged, as operations, into the order in which a warp gives them to tensor cores."""

import math

from demitasse.compiler.passes.packing import padded
from demitasse.ir.build import move_axis, narrow, reshape, transpose
from demitasse.ir.gpu import PANEL, SLAB
from demitasse.ir.value import Value, apply
from demitasse.support.sizes import hint, product, round_up

_PAIRINGS = {"bf16": "pair", "fp16": "pair_fp16"}


def chunk(filters: Value) -> int:
    """The channels to take at each tap: a cache line's worth, or half of one, or else all, in whole vectors."""
    channels = hint(round_up(filters.shape[1], 4))
    if product(filters.shape[2:]) == 1:
        return SLAB
    return math.gcd(channels, SLAB) if channels % (SLAB // 2) == 0 else channels


def slabs(filters: Value) -> int:
    return -(-hint(round_up(filters.shape[1], chunk(filters)) * product(filters.shape[2:])) // SLAB)


def fragments(filters: Value, groups: int, precision: str, together: bool) -> Value:
    """(outputs, channels, *taps) as (groups, panels, slabs, words); templates/cuda/packed.j2 says what a lane takes."""
    outputs, width, taps = filters.shape[0] // groups, chunk(filters), product(filters.shape[2:])
    wide = padded(filters, 1, width)
    terms = move_axis(reshape(wide, (groups, outputs, wide.shape[1] // width, width, taps)), 3, 4)
    matrix = padded(padded(reshape(terms, (groups, outputs, wide.shape[1] * taps)), 1, PANEL), 2, SLAB)
    shape = (groups, matrix.shape[1] // PANEL, matrix.shape[2] // SLAB)
    # A panel's column 4u + 2j + e is lane g = 2u + e's in its j-th product, and a slab's term is 16h + 4t + i.
    group, panel, u, j, e, slab, h, t, i = range(9)
    digits = reshape(matrix, (*shape[:2], 4, 2, 2, shape[2], 2, 4, 4))
    by_lane = (h, u, e, t, j, i) if precision in _PAIRINGS else (h, j, u, e, t, i)
    order = (group, panel, slab, *((j, h, i, u, e, t) if together else by_lane))
    words = transpose(digits, order)
    if precision in _PAIRINGS:
        words = apply(_PAIRINGS[precision], *(narrow(words, order.index(i), start, 2, step=2) for start in range(2)))
    return reshape(words, (*shape, product(words.shape[3:])))
