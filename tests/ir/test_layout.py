import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from demitasse.ir import build, ops
from demitasse.ir.layout import coalesce, dense, dense_strides, is_row_major, view_layout
from demitasse.support.sizes import symbol
from helpers import given


def random_view(generator, x, array):
    """One view of a value, and NumPy's of the same."""
    shape = list(array.shape)
    match generator.choice(["transpose", "slice", "reshape", "reshape", "broadcast", "unfold"]):
        case "transpose":
            order = generator.sample(range(x.rank), x.rank)
            return ops.Transpose(tuple(order))(x), array.transpose(order)
        case "slice":
            cuts = [slice(generator.choice([0, n // 2]), None, generator.choice([1, 1, 1, 2, -1])) for n in shape]
            starts, steps = zip(*((cut.start, cut.step) for cut in cuts), strict=True)
            return ops.Slice(starts, array[*cuts].shape, steps)(x), array[*cuts]
        case "broadcast":
            wider = tuple(2 if size == 1 else size for size in shape)
            return ops.Broadcast(wider)(x), np.broadcast_to(array, wider)
        case "unfold" if shape[-1] >= 3:
            return ops.Unfold((ops.Window(2, 3, dilation=2),))(x), sliding_window_view(array, 3, -1)[..., ::3, ::2]
    axis = generator.randrange(x.rank)
    merged = math.prod(shape[axis : axis + 2])
    factor = generator.choice([n for n in range(1, merged + 1) if merged % n == 0])
    shape[axis : axis + 2] = generator.choice([[merged], [factor, merged // factor], [factor, 1, merged // factor]])
    return ops.Reshape(tuple(shape))(x), array.reshape(shape)


@pytest.mark.parametrize("channels_last", [False, True])
def test_views_agree_with_numpy(channels_last):
    generator, copies = random.Random(0), 0
    for _ in range(400):
        n, c, h, w = shape = [generator.choice([1, 2, 3, 4, 6]) for _ in range(4)]
        memory = np.arange(math.prod(shape))
        array = memory.reshape(n, h, w, c).transpose(0, 3, 1, 2) if channels_last else memory.reshape(shape)
        x = given("x", *shape)
        layout = dense(x, channels_last)
        for _ in range(4):
            x, array = random_view(generator, x, array)
            layout = view_layout(x, layout)
            assert (layout is not None) == np.may_share_memory(array, memory)
            if layout is None:
                copies += 1
                break
            addresses = layout.offset + np.tensordot(layout.strides, np.indices(x.shape), 1)
            np.testing.assert_array_equal(addresses, array)
            assert is_row_major(x.shape, layout) == array.flags.c_contiguous
    assert copies > 20


def test_free_sizes():
    n, h = symbol("n", 1), symbol("h", 1)
    x = given("x", n, 3, h, 5)
    assert dense_strides(x.shape, channels_last=True) == (15 * h, 1, 15, 3)
    assert view_layout(build.reshape(x, (n, 3, 5 * h)), dense(x, True)).strides == (15 * h, 1, 3)
    assert view_layout(build.as_matrix(x, 1), dense(x, True)) is None


def test_axes_merge_only_if_every_operand_agrees():
    shape = (2, 1, 3, 4)
    assert coalesce(shape, range(4), [(12, 12, 4, 1)]) == [(24, 3)]
    assert coalesce(shape, range(4), [(12, 12, 4, 1), (0, 0, 4, 1)]) == [(2, 0), (12, 3)]
