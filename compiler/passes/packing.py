"""Weights rearranged, as operations, into the order in which each algorithm reads them."""

from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import build
from demitasse.ir.build import reshape, transpose
from demitasse.ir.tuned import DEPTH_STEP, Copy, WinogradWeights
from demitasse.ir.value import Value, apply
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
    packed = Copy()(panels(_padded(filters, 1, DEPTH_STEP), groups, width))
    lead, row = packed.shape[:2], packed.shape[-2:]
    images = build.move_axis(reshape(packed, (product(lead), *filters.shape[2:], product(row))), 3, 1)
    points = build.move_axis(WinogradWeights(block)(images), 1, 3)
    return reshape(points, (*lead, product(points.shape[1:3]), *row))


def paired(x: Value, axis: int) -> Value:
    """Each element of the axis's first half and the same of its second, as two bfloat16s in the bits of one float."""
    half = x.shape[axis] // 2
    return apply("pair", build.narrow(x, axis, 0, half), build.narrow(x, axis, half, half))


def paired_lines(weights: Value) -> Value:
    """Panels whose every two lines of outputs are paired into one."""
    *lead, width = weights.shape
    lines = reshape(weights, (*lead, width // (2 * LINE_FLOATS), 2 * LINE_FLOATS))
    return reshape(paired(lines, lines.rank - 1), (*lead, width // 2))
