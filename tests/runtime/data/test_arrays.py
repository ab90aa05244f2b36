import numpy as np
import pytest

from demitasse import Error

MEMORY = "memory_data_param { batch_size: 2 channels: 3 height: 1 width: 1 }"


def test_memory_data_reads_the_caller_s_arrays_and_leaves_them_alone(source):
    memory, data = source("MemoryData", MEMORY), np.arange(12, dtype=np.float32).reshape(4, 3, 1, 1)
    with pytest.raises(Error, match="set_input_arrays"):
        memory.next()
    memory.reset(data, np.arange(4))
    memory.next()[0][...] = -1
    data[3] = 100
    assert memory.next()[0].ravel().tolist() == [6, 7, 8, 100, 100, 100]
    assert memory.keys() == ["row 2", "row 3"]
    assert memory.next()[0].ravel().tolist() == [0, 1, 2, 3, 4, 5]
    position = memory.position()
    memory.reset(data, np.arange(4))
    assert memory.next()[1].tolist() == [[[[0]]], [[[1]]]]
    other = source("MemoryData", MEMORY)
    other.reset(data, np.arange(4))
    other.restore(position)
    assert other.next()[1].ravel().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [((4, 3), 4, "must be Nx3x1x1"), ((4, 3, 1, 1), (4, 2), "one for each of 4"), ((3, 3, 1, 1), 3, "batch_size 2")],
)
def test_memory_data_refusals(data, labels, message, source):
    with pytest.raises(Error, match=f"^the layer: .*{message}"):
        source("MemoryData", MEMORY).reset(np.zeros(data), np.zeros(labels))


def test_dummy_data_redraws_all_but_constants(source):
    fillers = 'data_filler { type: "uniform" min: 2 max: 3 } data_filler { value: 7 }'
    dummy = source("DummyData", f"dummy_data_param {{ num: 2 channels: [5, 1] height: 1 width: 1 {fillers} }}")
    assert dummy.shapes == [(2, 5, 1, 1), (2, 1, 1, 1)]
    first, constant = dummy.next()
    constant[0] = 1
    second, constant = dummy.next()
    assert (abs(second - 2.5) <= 0.5).all() and (first != second).all()
    assert constant.ravel().tolist() == [1, 7]
    assert [top.tolist() for top in source("DummyData", "dummy_data_param { shape {} }").next()] == [0, 0]


@pytest.mark.parametrize(
    ("kind", "settings", "tops", "message"),
    [
        ("DummyData", "dummy_data_param { shape {} shape {} }", "abc", "one shape, or one for each of its 3 tops"),
        ("DummyData", "dummy_data_param { shape {} num: 1 }", "a", "both a shape and num"),
        ("DummyData", "dummy_data_param { shape { dim: -1 } }", "a", "cannot have the shape -1"),
        ("DummyData", 'dummy_data_param { shape {} data_filler { type: "gausian" } }', "a", "unknown filler"),
        ("DummyData", "", "", "1 or more tops, but has 0"),
        ("Data", "", "abc", "1 or 2 tops, but has 3"),
        ("Data", 'bottom: "x"', "a", "takes no bottom"),
        ("Data", 'data_param { source: "db" }', "a", "batch_size of at least 1"),
        ("MemoryData", MEMORY, "a", "2 tops, but has 1"),
        ("Date", "", "a", 'did you mean "Data"'),
    ],
)
def test_bad_definitions(kind, settings, tops, message, source):
    with pytest.raises(Error, match=f"^the layer: .*{message}"):
        source(kind, settings, tops=list(tops))
