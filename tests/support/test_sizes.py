import json
import operator
import random

import pytest

from demitasse.support import sizes
from demitasse.support.sizes import Bindings, Guard, SizeCodec, ceil_div, hint, shape_text, symbol, symbols

HINTS = {"n": 2, "h": 13, "w": 7}
n, h, w = (symbol(*pair) for pair in HINTS.items())
_SAME = [(function, function) for function in (operator.add, operator.sub, operator.mul)]
_BY_POSITIVE = [
    (operator.floordiv, operator.floordiv),
    (ceil_div, lambda a, b: -(-a // b)),
    (sizes.round_up, lambda a, b: a + -a % b),
]


def random_size(generator, depth=4):
    """A size, and the same arithmetic on Python's ints."""
    if depth == 0:
        leaf = generator.choice([*HINTS, generator.randint(-6, 9)])
        return (leaf, lambda values: leaf) if isinstance(leaf, int) else (symbol(leaf, HINTS[leaf]), lambda v: v[leaf])
    left, left_value = random_size(generator, depth - 1)
    if generator.random() < 0.5:
        build, compute = generator.choice([*_SAME, (sizes.minimum, min), (sizes.maximum, max)])
        right, right_value = random_size(generator, generator.randrange(depth))
    else:
        build, compute = generator.choice(_BY_POSITIVE)
        number = generator.randint(1, 8)
        right, right_value = generator.choice(
            [(number, lambda v: number)] * 3 + [(number * w, lambda v: number * v["w"]), (h + 1, lambda v: v["h"] + 1)]
        )
    return build(left, right), lambda values: compute(left_value(values), right_value(values))


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_agrees_with_ints(seed):
    generator = random.Random(seed)
    for _ in range(200):
        size, value = random_size(generator)
        assert hint(size) == value(HINTS), size
        for _ in range(5):
            values = {name: generator.randint(1, 60) for name in HINTS}
            assert Bindings(values)(size) == value(values), (size, values)


def test_codec_round_trip():
    generator = random.Random(0)
    originals = [random_size(generator)[0] for _ in range(200)]
    writer = SizeCodec()
    data, atoms = json.loads(json.dumps([[writer.encode(size) for size in originals], writer.atoms]))
    decoded = list(map(SizeCodec(atoms).decode, data))
    assert decoded == originals
    assert sizes.hints(decoded) == sizes.hints(originals)
    values = {"n": 5, "h": 31, "w": 4}
    assert Bindings(values).shape(decoded) == Bindings(values).shape(originals)


def test_sizes_that_always_agree_are_equal():
    assert (h + 1) * (w + 1) == w * h + w + h + 1
    assert h // 2 // 3 == h // 6
    assert (4 * h + 5) // 2 == 2 * h + 2
    assert 6 * n * h // (3 * h) == 2 * n
    assert sizes.minimum(h + 1, h) == h
    assert type(h - h) is int


def test_hints_decide_nothing():
    assert n != 2
    assert h // 2 * 2 != h - 1
    with pytest.raises(TypeError):
        sorted([h, w])


def test_an_empty_size_divides_to_zero():
    assert Bindings({"n": 0, "h": 5})(h // n) == 0


def test_symbols_are_found_inside_functions():
    assert symbols(sizes.minimum(h // 2, 3) * n + 1) == {"h", "n"}
    assert symbols(4) == set()


def test_shape_text():
    assert shape_text((n, 3, h - 2, 2 * w)) == "nx3x(h-2)x2*w"
    assert shape_text(()) == "scalar"


def test_guard_names_both_sides():
    guard = Guard(h + 2, ">=", 7, "here {0}", "needs {1}, has {0}")
    assert guard.violation(Bindings({"h": 5})) is None
    assert guard.violation(Bindings({"h": 4})) == "here {0}: needs 7, has 6"
