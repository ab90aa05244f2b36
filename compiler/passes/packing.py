"""Weights rearranged, as operations, into the order in which each algorithm reads them."""

from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import build
from demitasse.ir.build import reshape, transpose
from demitasse.ir.tuned import DEPTH_STEP, Copy, WinogradWeights
from demitasse.ir.value import Value, apply
from demitasse.support.sizes import hint, product, round_up

# An output is not crossed if one of its scaled weights is as good as none, or if this share of them are small.
_NONE, _SMALL, _MOST_SMALL = 2.0**-24, 2.0**-7, 1 / 4


def padded(x: Value, axis: int, multiple: int) -> Value:
    return build.pad(x, axis, 0, round_up(x.shape[axis], multiple) - x.shape[axis])


def panels(filters: Value, groups: int, width: int) -> Value:
    """(outputs, channels, *taps) as (groups, panels, *taps, channels, width)."""
    outputs, *rest = filters.shape
    grouped = padded(reshape(filters, (groups, outputs // groups, *rest)), 1, width)
    cut = reshape(grouped, (groups, grouped.shape[1] // width, width, *rest))
    return transpose(cut, (0, 1, *range(4, cut.rank), 3, 2))


def folded(filters: Value) -> Value:
    """Each output as two, one for the even channels and one for the odd."""
    outputs, channels, *taps = filters.shape
    halves = build.move_axis(reshape(filters, (outputs, channels // 2, 2, *taps)), 2, 1)
    return reshape(halves, (2 * outputs, channels // 2, *taps))


def winograd_panels(filters: Value, groups: int, width: int, block: tuple[int, ...]) -> Value:
    """The panels of G g G^T for every filter g."""
    packed = Copy()(panels(padded(filters, 1, DEPTH_STEP), groups, width))
    lead, row = packed.shape[:2], packed.shape[-2:]
    images = build.move_axis(reshape(packed, (product(lead), *filters.shape[2:], product(row))), 3, 1)
    points = build.move_axis(WinogradWeights(block)(images), 1, 3)
    return reshape(points, (*lead, product(points.shape[1:3]), *row))


def _size(x: Value, axis: int) -> Value:
    return build.reduce("sum", abs(x), (axis,))


def _divided(x: Value, scale: Value) -> Value:
    return x / build.where(scale > 0, scale, 1)


def crossed_panels(filters: Value, width: int) -> tuple[Value, Value]:
    """The operands of `Crossed`: the weights, brought to a size of about 1, and what each channel was divided by."""
    matrix = build.as_matrix(build.move_axis(filters, 1, filters.rank - 1), 1)
    # Every output has an equal say in a channel's scale, but a weight that is not finite spoils only its own output.
    finite = build.where(abs(matrix) < build.FLOAT_MAX, matrix, 0)
    scales = _size(_divided(finite, _size(finite, 1)), 0)
    matrix = _divided(matrix, scales)
    channels = build.constant([[hint(matrix.shape[1])]])  # data, so layers share a kernel
    output_scales = _size(matrix, 1) / channels
    matrix = _divided(matrix, output_scales)
    # Crossing lets every channel's rounding into every output, which shows where weights keep a large channel out.
    gaps = (scales > 0) * (output_scales > 0) * ((abs(matrix) < _SMALL) + (abs(matrix) < _NONE) * _NONE**-1)
    is_plain = build.reduce("sum", gaps, (1,)) / channels > _MOST_SMALL
    matrix = padded(matrix, 1, 3)
    third = matrix.shape[1] // 3
    surplus = build.reduce("sum", build.narrow(matrix, 1, 0, third) * build.narrow(matrix, 1, third, third), (1,))
    return panels(build.concat([matrix, surplus, output_scales, is_plain], 1), 1, width), scales


def paired(x: Value, axis: int) -> Value:
    """Each element of the axis's first half and the same of its second, as two bfloat16s in the bits of one float."""
    half = x.shape[axis] // 2
    return apply("pair", build.narrow(x, axis, 0, half), build.narrow(x, axis, half, half))


def paired_lines(weights: Value) -> Value:
    """Panels whose every two lines of outputs are paired into one."""
    *lead, width = weights.shape
    lines = reshape(weights, (*lead, width // (2 * LINE_FLOATS), 2 * LINE_FLOATS))
    return reshape(paired(lines, lines.rank - 1), (*lead, width // 2))
