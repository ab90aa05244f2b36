import copy
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import demitasse
from helpers import (
    SMALL_NET,
    assert_close,
    caffemodel,
    conv,
    fully_connected,
    inputs,
    layer,
    memory_faults,
    model,
    normal,
    python,
    refused,
    write,
)

X = normal(2, 3, 8, 8)


@pytest.fixture
def files(folder):
    return model(folder, SMALL_NET)


def test_the_garbage_collector_is_left_as_it_was(files):
    for switch in (gc.disable, gc.enable):
        switch()
        assert files.compile().plan
        assert gc.isenabled() == (switch is gc.enable)


def test_results_are_float32_arrays_that_the_caller_owns(files):
    net, x = files.compile(), X.copy()
    assert (net.inputs, net.outputs) == ({"data": (2, 3, 8, 8)}, ["prob"])
    first = net(data=x)
    net(data=-x)
    assert_close(first, files.expected({"data": X}))
    assert first["prob"].dtype == np.float32
    assert_array_equal(x, X)


def test_any_array_of_real_numbers_is_an_input(files):
    net, pixels = files.compile(), (abs(X) * 4).astype(np.uint8)
    expected = net(data=pixels.astype(np.float32))
    read_only = np.frombuffer(pixels.astype(np.float32).tobytes(), np.float32).reshape(X.shape)
    for x in (pixels, pixels.tolist(), pixels.astype(">f4"), np.asfortranarray(pixels, np.float32), read_only):
        assert_close(net(x), expected, 0)


def test_new_sizes_build_one_more_variant_and_no_more(files, monkeypatch):
    net = files.compile()
    for shape in [(2, 3, 8, 8), (1, 3, 9, 12)]:
        files.check(net, data=normal(*shape))
    monkeypatch.setenv("CC", "no-such-compiler")
    for shape in [(5, 3, 8, 8), (3, 3, 4, 31), (1, 3, 40, 5), (2, 3, 8, 8)]:
        files.check(net, data=normal(*shape))
    assert net(data=X[:0])["prob"].shape == (0, 5, 3, 3)


def test_a_net_still_runs_after_its_copy_has_outgrown_their_arena(files):
    net = files.compile()
    files.check(net, data=X)
    arena = net._last.executor._arena
    copy.copy(net)(data=normal(300, 3, 8, 8))
    arena[...] = 7
    files.check(net, data=X)
    assert (arena == 7).all()


def test_chosen_outputs_and_shapes(files):
    net = files.compile(outputs=["pool", "conv"], shapes={"data": (1, 3, 6, 6)})
    x = normal(1, 3, 6, 6)
    assert (net.inputs, net.outputs) == ({"data": x.shape}, ["pool", "conv"])
    assert_close(net(data=x), files.expected({"data": x}, ["pool", "conv"]))


def test_outputs_need_only_their_own_inputs_and_weights(folder):
    text = inputs(x=(1, 2), label=(1,)) + layer("AbsVal", "x", "y") + fully_connected("y", "fc", 2)
    net = demitasse.compile(write("net.prototxt", text + layer("SoftmaxWithLoss", "fc label", "loss")), outputs=["y"])
    assert net(x=[[1, -2]])["y"].tolist() == net(x=[[1, -2]], label=[0])["y"].tolist() == [[1, 2]]


def test_memory_plan(files):
    memory = files.compile(threads=2).memory
    assert memory_faults(memory.as_dict()) == []
    assert memory.unplanned_bytes == 4 * 2 * (3 * 64 + 4 * 36 + 4 * 9 + 5 * 9 + 5 * 9)
    assert memory.io_bytes == 4 * 2 * (3 * 64 + 5 * 9)
    assert any({"conv", "relu"} <= set(kernel.layers) for kernel in memory.kernels)
    assert {name for kernel in memory.kernels for name in kernel.layers} == {"conv", "relu", "pool", "score", "prob"}
    assert f"{memory.arena_bytes:,}" in str(memory)


def test_nothing_runs_on_missing_weights(files):
    with refused("without weights"):
        demitasse.compile(files.prototxt)(data=X)
    with refused('no weights for layer "score"'):
        demitasse.compile(files.prototxt, write("part.caffemodel", caffemodel({"conv": files.weights["conv"]})))


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"outputs": ["scores"]}, 'no blob "scores"; did you mean "score"?'),
        ({"shapes": {"dat": (1,)}}, 'no input "dat"; did you mean "data"?'),
        ({"shapes": {"data": (1, 3, 8.5, 8)}}, "whole numbers"),
        ({"shapes": {"data": (-1, 3, 8, 8)}}, "cannot have shape -1x3x8x8"),
        ({"shapes": {"data": (1, 4, 8, 8)}}, "4x3x3x3 in the file but 4x4x3x3 in the net"),
        ({"target": "x86-64-v5"}, 'unknown target "x86-64-v5"; did you mean'),
        ({"threads": 0}, "threads is 0"),
        ({"device": "tpu"}, 'device "tpu"'),
        ({"precision": "fp7"}, 'precision "fp7"'),
        ({"phase": "deploy"}, "phase is 'deploy'"),
    ],
)
def test_bad_options(files, options, part):
    with refused(part):
        files.compile(**options)


@pytest.mark.parametrize(
    ("arrays", "parts"),
    [
        ({"data": X[0]}, ["3x8x8", "2x3x8x8", "3 axes instead of 4"]),
        ({"data": X.transpose(0, 2, 3, 1)}, ["2x8x8x3", 'net.prototxt:2: layer "conv"']),
        ({"data": X[:, :, :2]}, ['layer "conv"', "spans 3", "only 2"]),
        ({"date": X}, ['no input "date"; did you mean "data"?']),
        ({}, ['input "data" was not given']),
        ({"data": "image.png"}, ["real numbers"]),
        ({"data": [[1], [1, 2]]}, ["not an array of numbers"]),
    ],
)
def test_bad_inputs_leave_the_net_usable(files, arrays, parts):
    net = files.compile()
    for _ in range(2):
        with refused(*parts):
            net(**arrays)
        files.check(net, data=X)


@pytest.fixture
def threaded(folder):
    """Enough work that every step is shared."""
    files = model(folder, inputs(data=(1, 16, 40, 40)) + conv("data", "a", 16) + conv("a", "b", 16))
    return files, normal(1, 16, 40, 40)


def test_python_threads_share_nets_and_the_pool(threaded):
    files, x = threaded
    nets = [files.compile(threads=3), files.compile(threads=2)]
    expected = [files.expected({"data": x * scale}) for scale in range(4)]
    barrier = threading.Barrier(4)

    def work(index):
        barrier.wait()
        for _ in range(40):
            assert_close(nets[index % 2](data=x * index), expected[index])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_on_threads_of_its_own(threaded):
    script = """
import os, signal, numpy as np, demitasse
net, x = demitasse.compile("net.prototxt", "net.caffemodel", threads=3), np.ones((1, 16, 40, 40))
expected = net(x)["b"]
child = os.fork()
signal.alarm(60)
same = all((net(x)["b"] == expected).all() for _ in range(20))
if not child:
    os._exit(0 if same else 1)
print(same, os.waitpid(child, 0)[1])
"""
    done = python("-c", script)
    assert done.stdout == "True 0\n", done.stderr


def test_the_callers_denormals_survive(files):
    files.compile()(data=X)
    assert (np.array([2e-38], np.float32) / np.float32(4)).view(np.int32)[0] != 0
