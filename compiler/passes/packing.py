"""Weights rearranged, as operations, into the order in which each algorithm reads them."""

import numpy as np

from demitasse.codegen.cook_toom import transforms
from demitasse.ir import build
from demitasse.ir.build import reshape, transpose
from demitasse.ir.tuned import DEPTH_STEP, Copy
from demitasse.ir.value import Value
from demitasse.support.sizes import product, round_up


def _padded(x: Value, axis: int, multiple: int) -> Value:
    return build.pad(x, axis, 0, round_up(x.shape[axis], multiple) - x.shape[axis])


def panels(filters: Value, groups: int, width: int) -> Value:
    """(outputs, channels, *taps) as (groups, panels, *taps, channels, width)."""
    outputs, *rest = filters.shape
    grouped = _padded(reshape(filters, (groups, outputs // groups, *rest)), 1, width)
    cut = reshape(grouped, (groups, grouped.shape[1] // width, width, *rest))
    return transpose(cut, (0, 1, *range(4, cut.rank), 3, 2))


def winograd_panels(filters: Value, groups: int, width: int, block: tuple[int, ...]) -> Value:
    """The panels of G g G^T for every filter g."""
    sizes = [size for size in filters.shape[2:] if isinstance(size, int)]
    matrix = np.kron(*(transforms(length, size).filter for length, size in zip(block, sizes, strict=True)))
    packed = Copy()(panels(_padded(filters, 1, DEPTH_STEP), groups, width))
    lead, row = packed.shape[:2], packed.shape[-2:]
    terms = reshape(packed, (product(lead), 1, product(sizes), product(row))) * build.constant(matrix[None, :, :, None])
    return reshape(build.reduce("sum", terms, (2,)), (*lead, len(matrix), *row))
