"""Layers whose results depend on earlier passes, on random numbers, or on checks of their data."""

import numpy as np
import pytest

import demitasse
from helpers import assert_close, caffemodel, conv, inputs, layer, model, normal, pool, refused, write


def training(text, **options):
    return demitasse.compile(write("net.prototxt", text), phase="train", **options)


def test_dropout_in_training(folder):
    settings, x = "dropout_param { dropout_ratio: 0.25 }", np.ones((10, 4001))
    text = inputs(x=x.shape) + layer("Dropout", "x", "a", settings) + layer("Dropout", "x", "b", settings)
    net = training(text, threads=3)
    first, second = net(x), net(x)
    assert_close(np.unique(first["a"]), [0, 4 / 3], 1e-6)
    kept = first["a"] > 0
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    # Independent of another layer, another pass, and the neighbours.
    for other in (first["b"], second["a"], second["b"], np.roll(kept, 1, 0), np.roll(kept, 1, 1)):
        assert (kept & (other > 0)).mean() == pytest.approx(0.75**2, abs=0.01)
    assert_close(training(text, threads=1)(x), first, 0)


def test_stochastic_pooling_lets_a_nan_through(folder):
    x = np.ones((1, 1, 2, 4), np.float32)
    x[0, 0, 1, 1] = np.nan
    y = training(inputs(x=x.shape) + pool("x", "y", "pool: STOCHASTIC kernel_size: 2 stride: 2"))(x)["y"]
    np.testing.assert_array_equal(y.ravel(), [np.nan, 1])


def test_a_mask_names_the_nan_in_its_window(folder):
    x = np.float32(np.arange(9).reshape(1, 1, 3, 3))
    x[0, 0, 0, 1] = np.nan
    out = training(inputs(x=x.shape) + pool("x", "y mask", "pool: MAX kernel_size: 3 stride: 2 pad: 1"))(x)
    np.testing.assert_array_equal([out["y"].ravel(), out["mask"].ravel()], [[np.nan, np.nan, 7, 8], [1, 1, 7, 8]])


def test_stochastic_pooling_picks_in_proportion_to_the_values(folder):
    x = np.tile([[1, 0], [3, 6]], (2, 4, 50, 50))
    y = training(inputs(x=x.shape) + pool("x", "y", "pool: STOCHASTIC kernel_size: 2 stride: 2"))(x)["y"]
    values, counts = np.unique(y, return_counts=True)
    assert (y.shape, values.tolist()) == ((2, 4, 50, 50), [1, 3, 6])
    assert counts / y.size == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


def test_batch_norm_keeps_running_sums(folder):
    net = demitasse.caffe.Net(write("net.prototxt", inputs(x=(2, 1)) + layer("BatchNorm")), demitasse.caffe.TRAIN)
    for _ in range(2):
        assert_close(net.forward(x=np.array([[1], [3]]))["y"], [[-1], [1]])
    assert_close([blob.data[0] for blob in net.params["y"]], [3.998, 3.998, 1.999], 1e-6)


def test_batch_norm_with_no_weight_has_no_statistics(folder):
    text = inputs(x=(1, 1)) + layer("BatchNorm", settings="batch_norm_param { eps: 4 }")
    net = demitasse.compile(write("net.prototxt", text), write("weights", caffemodel({"y": [[5], [7], [0]]})))
    assert_close(net([[6]])["y"], [[3]])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_recurrent_state_carries_over_between_passes(folder, kind):
    text = inputs(x=(3, 2, 4), cont=(3, 2)) + layer(kind, "x cont", "y", "recurrent_param { num_output: 5 }")
    files, x, cont = model(folder, text), normal(3, 2, 4), np.array([[0, 0], [1, 1], [1, 0]])
    net = files.compile()
    steps = [net(x[t : t + 1], cont[t : t + 1])["y"] for t in range(3)]
    assert_close(np.concatenate(steps), files.expected({"x": x, "cont": cont})["y"])


@pytest.mark.parametrize("label", [3, -1, 1e10, np.nan])
def test_a_label_out_of_range_is_refused(folder, label):
    net = training(inputs(x=(2, 3), label=(2,)) + layer("SoftmaxWithLoss", "x label", "loss"))
    with refused('layer "loss"', f"{label:g} is outside the range 0 to 2"):
        net(np.zeros((2, 3)), [0, label])
    assert_close(net(np.zeros((2, 3)), [0, 2])["loss"], np.log(3))


def test_layers_after_a_filter_follow_its_count(folder):
    text = inputs(x=(5, 3, 4, 4), keep=(5,)) + layer("Filter", "x keep", "kept") + conv("kept", "a", 4)
    files = model(folder, text + layer("Concat", "a kept", "y"))
    net = files.compile()
    for keep in ([1, 0, 0, 1, 1], [0] * 5, [1] * 5):
        files.check(net, x=normal(5, 3, 4, 4), keep=np.array(keep))


def test_a_window_past_the_end_holds_the_lowest_float(folder):
    y = training(inputs(x=(1, 1, 4, 1)) + pool("x", "y", "kernel_size: 1 stride: 2"))(np.ones((1, 1, 4, 1)))["y"]
    assert y.ravel().tolist() == [1, 1, np.finfo(np.float32).min]
