"""pycaffe's Net, as scripts use it. Expected values come from NumPy and from what Caffe is known to do."""

import random
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from demitasse import caffe
from helpers import SMALL_NET, assert_close, caffemodel, conv, inputs, layer, model, normal, refused, write

TEXT = (
    inputs(data=(2, 3, 4, 4))
    + conv("data", "a", 4)
    + layer("Power", "a", "a", "power_param { shift: 0.5 }", name="shift")
    + layer("ReLU", "a", "a", name="relu")
    + conv("a", "b", 2)
    + layer("TanH", "b", "out")
)
X = normal(2, 3, 4, 4)


def pointwise(x, filters, bias):
    return np.einsum("oc,nchw->nohw", filters[:, :, 0, 0], x) + bias[:, None, None]


def blobs_for(x, weights):
    a = np.maximum(pointwise(x, *weights["a"]) + 0.5, 0)
    b = pointwise(a, *weights["b"])
    return {"a": a, "b": b, "out": np.tanh(b)}


@pytest.fixture
def files(folder):
    return model(folder, TEXT)


@pytest.fixture
def net(files):
    return caffe.Net(str(files.prototxt), str(files.caffemodel), caffe.TEST)


@pytest.fixture
def weights(files):
    return files.weights


def assert_blobs(net, expected):
    assert_close({name: net.blobs[name].data for name in expected}, expected)


def test_structure(net, weights):
    assert (net.inputs, net.outputs) == (["data"], ["out"])
    assert list(net.blobs) == ["data", "a", "b", "out"]
    assert [each.type for each in net.layers] == ["Input", "Convolution", "Power", "ReLU", "Convolution", "TanH"]
    assert (net.bottom_names["relu"], net.top_names["b"]) == (["a"], ["b"])
    blob = net.blobs["a"]
    assert (blob.num, blob.channels, blob.height, blob.width, blob.count) == (2, 4, 4, 4, 128)
    assert list(net.params) == ["a", "b"]
    assert_array_equal(net.params["b"][0].data, weights["b"][0], strict=True)
    with pytest.raises(AttributeError):
        blob.data = 0


def test_inserted_splits_have_caffes_names(folder):
    text = inputs(x=(1, 2)) + layer("TanH", "x", "z") + layer("AbsVal", "x", "y")
    net = caffe.Net(write("net.prototxt", text), caffe.TEST)
    assert list(net.blobs) == ["x", "x_x_0_split_0", "x_x_0_split_1", "z", "y"]
    assert net.outputs == ["y", "z"]
    net.forward(x=np.array([[1, -2]]))
    assert net.blobs["x_x_0_split_1"].data.tolist() == [[1, -2]]


def test_forward_returns_views_that_the_next_overwrites(net, weights):
    out = net.forward(data=X)["out"]
    assert_close(out, blobs_for(X, weights)["out"])
    net.forward(data=-X)
    assert_close(out, blobs_for(-X, weights)["out"])


def test_views_of_inputs_and_weights_stay_live(net, weights):
    image, row = net.blobs["data"].data[1], net.params["a"][0].data[2]  # slices outlive their views
    x = np.zeros_like(X)
    for step in range(3):
        image[...] = x[1] = X[1] + step
        row[...] = weights["a"][0][2] = step - 1
        assert_close(net.forward()["out"], blobs_for(x, weights)["out"])


def test_a_view_of_a_hidden_blob_stays_live(net, weights):
    hidden = net.blobs["a"].data
    for x in (X, -X):
        net.forward(data=x)
        assert_close(hidden, blobs_for(x, weights)["a"])


def test_hidden_blobs_are_those_of_the_last_pass(net, weights):
    kept = net.params["a"][1].data
    net.forward(data=X)
    expected = blobs_for(X, weights)
    net.blobs["data"].data[...] = 3
    net.params["b"][0].data[...] = weights["b"][0][...] = 0.25
    kept[...] = weights["a"][1][...] = -1
    assert_blobs(net, expected)
    net.forward()
    assert_blobs(net, blobs_for(np.full_like(X, 3), weights))


def test_start_and_end_split_an_in_place_chain(net, weights):
    first = pointwise(X, *weights["a"])
    assert_close(net.forward(data=X, end="a"), {"a": first})
    assert_close(net.forward(start="shift", end="shift"), {"a": first + 0.5})
    net.blobs["a"].data[...] = -first
    assert_close(net.forward(start="relu"), {"out": np.tanh(pointwise(np.maximum(-first, 0), *weights["b"]))})


def test_blobs_past_the_end_keep_the_values_of_the_pass_before(net, weights):
    net.forward(data=X)
    net.forward(data=-X, end="relu")
    assert_blobs(net, blobs_for(X, weights) | {"a": blobs_for(-X, weights)["a"]})


def test_an_in_place_layer_changes_the_input(folder):
    text = inputs(x=(3,)) + layer("Power", "x", "x", "power_param { scale: 2 }", "twice")
    net = caffe.Net(write("net.prototxt", text + layer("AbsVal", "x", "y") + layer("TanH", "y", "z")), caffe.TEST)
    net.forward(x=np.array([1, -2, 3]))
    net.forward()
    assert_blobs(net, {"y": [4, 8, 12], "x": [4, -8, 12]})


def test_forward_all_pads_and_trims(net, weights):
    x = normal(5, 3, 4, 4)
    expected = blobs_for(x, weights)
    assert_close(net.forward_all(data=x, blobs=["a"]), {"a": expected["a"], "out": expected["out"]})


@pytest.mark.parametrize("method", ["forward", "forward_all", "forward_backward_all"])
@pytest.mark.parametrize("data", [1.0, [{}, {}], [[1], [1, 2]]])
def test_what_is_no_batch_is_refused(net, method, data):
    with refused("input" if data == 1 else '"data" is not an array of numbers'):
        getattr(net, method)(data=data)


def test_reshaping_an_input_is_enough(net, weights):
    for shape in [(1, 3, 5, 2), (3, 3, 7, 9), (2, 3, 4, 4)]:
        net.blobs["data"].reshape(*shape)
        net.forward(data=normal(*shape))
        assert_blobs(net, blobs_for(normal(*shape), weights))


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("shape", [(5, 3, 4, 4), (1, 3, 6, 7)])
def test_reshape_reaches_every_blob(net, shape, has_run):
    if has_run:
        net.forward()
    net.blobs["data"].reshape(*shape)
    net.reshape()
    assert [blob.data.shape for blob in net.blobs.values()] == [(shape[0], n, *shape[2:]) for n in (3, 4, 2, 2)]


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_calls(net, weights, seed):
    """A script that does things at random sees what it would see if every pass stored every blob."""
    generator, x, expected, views = random.Random(seed), np.zeros_like(X), {}, {}
    for step in range(40):
        name, index = generator.choice("ab"), generator.randrange(2)
        match generator.choice(["forward", "forward", "halves", "input", "weight", "keep", "drop", "read", "resize"]):
            case "forward":
                expected = blobs_for(x, weights)
                assert_close(net.forward()["out"], expected["out"])
            case "halves":
                expected = blobs_for(x, weights)
                net.forward(end="shift")
                assert_close(net.forward(start="relu")["out"], expected["out"])
            case "input":
                net.blobs["data"].data[...] = x = normal(*x.shape, seed=step)
            case "resize":
                x = normal(generator.randint(1, 3), 3, generator.randint(4, 5), 4)
                net.blobs["data"].reshape(*x.shape)
                net.blobs["data"].data[...] = x
            case "weight":
                view = views.get((name, index))
                view = net.params[name][index].data if view is None else view
                view[...] = weights[name][index] = normal(*view.shape, seed=step) / 2
                del view
            case "keep":
                views[name, index] = net.params[name][index].data
            case "drop":
                views.clear()
            case "read" if expected:
                assert_close(net.blobs[name].data, expected[name])


def test_reading_a_hidden_blob_advances_no_state(folder):
    text = inputs(x=(64, 2)) + layer("BatchNorm", "x", "norm") + layer("Dropout", "norm", "drop")
    net = caffe.Net(write("net.prototxt", text + layer("AbsVal", "drop", "y")), caffe.TRAIN)
    y = net.forward(x=normal(64, 2))["y"].copy()
    assert_close(abs(net.blobs["drop"].data), y)
    assert net.params["norm"][2].data.tolist() == [1]
    assert not np.array_equal(net.forward()["y"], y)


def test_shared_parameters_are_one_memory(folder):
    shared = 'param { name: "w" }'
    text = inputs(x=(1, 2)) + layer("Scale", "x", "a", shared) + layer("Scale", "a", "y", shared)
    net = caffe.Net(write("net.prototxt", text), caffe.TEST)
    net.params["y"][0].data[...] = [2, 3]
    assert net.forward(x=np.ones((1, 2)))["y"].tolist() == [[4, 9]]


@pytest.mark.parametrize("save", ["save", pytest.param("save_hdf5", marks=pytest.mark.needs("h5py"))])
def test_save_and_copy_from(net, files, weights, save):
    net.params["b"][1].data[...] = weights["b"][1][...] = 0.5
    getattr(net, save)("saved")
    other = caffe.Net(files.prototxt, caffe.TEST)
    view = other.params["b"][1].data
    assert not other.forward(data=X)["out"].any()
    other.copy_from("saved")
    assert view.tolist() == [0.5, 0.5]
    assert_close(other.forward()["out"], blobs_for(X, weights)["out"])
    with refused("also an input"):
        getattr(net, save)(files.prototxt)


def test_a_file_that_does_not_fit_changes_nothing(net, weights):
    with refused('layer "b": blob 1 is 3 in the file but 2'):
        net.copy_from(write("other", caffemodel({"a": [-w for w in weights["a"]], "b": [weights["b"][0], [1, 2, 3]]})))
    assert_close(net.forward(data=X)["out"], blobs_for(X, weights)["out"])


def test_a_layer_without_weights_keeps_its_filler_and_warns_once(files):
    write(files.prototxt, TEXT + conv("out", "new", 1, "kernel_size: 1 bias_filler { value: 7 }"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = caffe.Net(files.prototxt, caffe.TEST, weights=files.caffemodel)
        net.copy_from(files.caffemodel)
    assert ['no weights for layer "new"' in str(warning.message) for warning in caught] == [True]
    assert net.params["new"][1].data.tolist() == [7]


def test_a_seed_makes_fillers_repeatable(folder):
    path = write("net.prototxt", SMALL_NET.replace("num_output", 'weight_filler { type: "xavier" } num_output'))

    def filters(seed):
        caffe.set_random_seed(seed)
        return caffe.Net(path, caffe.TEST).params["conv"][0].data.tolist()

    assert filters(1) == filters(1) != filters(2)


def test_misuse(net, weights):
    for call, part in [
        (lambda: net.forward(data=X[:1]), "has shape 1x3x4x4 but its blob is 2x3x4x4"),
        (lambda: net.forward(image=X), 'its inputs are "data", but "image" were given'),
        (lambda: net.forward(end="rellu"), 'no layer "rellu"; did you mean "relu"?'),
        (lambda: net.forward(blobs=["outt"]), 'no blob "outt"; did you mean "out"?'),
        (lambda: net.blobs["data"].reshape((1, 3, 4, 4)), "whole numbers"),
        (lambda: net.blobs["data"].reshape(1, -3), "cannot have shape 1x-3"),
        (lambda: net.blobs["data"].reshape(2, 5, 4, 4) or net.forward(), 'layer "a" (Convolution)'),
    ]:
        with refused(part):
            call()
    net.blobs["data"].reshape(*X.shape)
    assert_close(net.forward(data=X)["out"], blobs_for(X, weights)["out"])
