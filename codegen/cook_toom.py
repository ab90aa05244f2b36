"""Winograd's transforms for any block and filter length, by Cook-Toom interpolation, as arithmetic."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# Points come in opposite pairs, which halves the arithmetic, and near 1, which keeps rounding errors small.
_PAIRS = {1: ("1",), 2: ("2/3", "3/2"), 3: ("1", "1/2", "2")}


@dataclass(frozen=True)
class Transforms:
    """The correlation of data d with filter g is `output @ ((filter @ g) * (input @ d))`."""

    input: Matrix
    filter: Matrix
    output: Matrix


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """The coefficients, lowest first, of the monic polynomial with these roots."""
    coefficients = [Fraction(1)]
    for root in roots:
        pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [low - root * high for low, high in pairs]
    return coefficients


@cache
def transforms(block: int, size: int) -> Transforms:
    if size == 1:
        return Transforms(np.eye(block), np.ones((block, 1)), np.eye(block))
    finite = block + size - 2  # and one point at infinity
    points = [Fraction(0)] * (finite % 2) + [sign * Fraction(p) for p in _PAIRS[finite // 2] for sign in (1, -1)]
    inputs, filters = [], []
    for point in points:
        others = _with_roots([other for other in points if other != point])
        scale = sum(coefficient * point**power for power, coefficient in enumerate(others))
        inputs.append([*others, 0])
        filters.append([point**power / scale for power in range(size)])
    outputs = [[*(point**power for point in points), power == block - 1] for power in range(block)]
    return Transforms(
        np.array([*inputs, _with_roots(points)], float),
        np.array([*filters, [0] * (size - 1) + [1]], float),
        np.array(outputs, float),
    )


def _sum(terms: list[tuple[float, str]]) -> str:
    """Starting from a term that needs no product makes every other one a fused multiply-add."""
    ordered = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    text = "".join(
        (" - " if factor < 0 else " + ") + (name if abs(factor) == 1 else f"{name} * {abs(factor):.9e}f")
        for factor, name in ordered
    )
    return text.removeprefix(" + ").lstrip()


def arithmetic(matrix: Matrix) -> list[tuple[str, str]]:
    """(name, C expression) pairs that compute y0, y1, ... = `matrix` times x0, x1, ...

    Opposite points give rows, or columns, that agree in their even entries and are opposite in their odd ones. Such a
    pair shares its even and its odd part.
    """

    def opposite(a: Matrix, b: Matrix) -> bool:
        return bool(a[::2].any() and a[1::2].any() and np.allclose(a * (-1) ** np.arange(len(a)), b))

    def mirrored(a: Matrix, b: Matrix) -> bool:
        return opposite(a, b) or opposite(a, -b)

    matrix, lines = matrix.copy(), []
    names = [f"x{column}" for column in range(matrix.shape[1])]
    for column in range(matrix.shape[1] - 1):
        if len(matrix) < matrix.shape[1] and opposite(matrix[:, column], matrix[:, column + 1]):
            a, b = names[column : column + 2]
            lines += [(f"sum{column}", f"{a} + {b}"), (f"difference{column}", f"{a} - {b}")]
            names[column : column + 2] = f"sum{column}", f"difference{column}"
            matrix[1::2, column + 1], matrix[::2, column + 1], matrix[1::2, column] = matrix[1::2, column], 0, 0
    row = 0
    while row < len(matrix):
        terms = list(zip(matrix[row].tolist(), names, strict=True))
        if row + 1 < len(matrix) and mirrored(matrix[row], matrix[row + 1]):
            plus, minus = f"even{row}", f"odd{row}"
            lines += [(plus, _sum(terms[::2])), (minus, _sum(terms[1::2])), (f"y{row}", f"{plus} + {minus}")]
            row += 1
            lines.append(
                (f"y{row}", f"{plus} - {minus}" if opposite(matrix[row - 1], matrix[row]) else f"{minus} - {plus}")
            )
        else:
            lines.append((f"y{row}", _sum(terms)))
        row += 1
    return lines
