import re

import numpy as np
import pytest

from demitasse.codegen.cook_toom import arithmetic, transforms
from helpers import assert_close, normal

SHAPES = [(block, size) for block in range(2, 8) for size in range(1, 10 - block)]


def apply(matrix, x):
    """Runs the C expressions as Python."""
    names = {f"x{index}": value for index, value in enumerate(x)}
    for name, expression in arithmetic(matrix):
        names[name] = eval(re.sub(r"(?<=\d)f\b", "", expression), {}, names)
    return np.array([names[f"y{index}"] for index in range(len(matrix))])


@pytest.mark.parametrize(("block", "size"), SHAPES)
def test_the_transforms_correlate(block, size):
    matrices, data, taps = transforms(block, size), normal(block + size - 1).astype(float), normal(size).astype(float)
    products = (matrices.filter @ taps) * apply(matrices.input, data)
    assert_close(apply(matrices.output, products), np.correlate(data, taps), 1e-7)
