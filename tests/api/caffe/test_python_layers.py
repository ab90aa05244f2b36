import json
import sys

import numpy as np
import pytest
from training import XAVIER, weights_of, write_solver

import demitasse
from demitasse import caffe
from demitasse.commands.main import main
from helpers import assert_close, caffemodel, fully_connected, inputs, layer, normal, refused, write

MODULE = """
import caffe
import numpy as np

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] = self.x * self.blobs[0].data
    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += np.sum(top[0].diff * self.x)
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data

class Loss(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)
    def forward(self, bottom, top):
        top[0].data[0] = np.sum((bottom[0].data - bottom[1].data) ** 2) / 2 / bottom[0].num
    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff[0] * (bottom[0].data - bottom[1].data) / bottom[0].num

class Positive(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(max(1, np.sum(bottom[0].data[:, 0] > 0)), bottom[0].channels)
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data[bottom[0].data[:, 0] > 0]

class Counter(caffe.Layer):
    count = 0
    def reshape(self, bottom, top):
        top[0].reshape(4, 3)
    def forward(self, bottom, top):
        self.count += 1
        top[0].data[...] = self.count

class Free(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(4, 2)
        top[0].reshape(4, 2)
    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data
    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += top[0].diff
"""
X, Y, W = normal(4, 3), normal(4, 2), normal(2, 3)


@pytest.fixture(autouse=True)
def module(folder, monkeypatch):
    write("my_layers.py", MODULE)
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("my_layers", None)


def python_layer(kind, bottoms, tops, settings=""):
    named = f'python_param {{ module: "my_layers" layer: "{kind}" param_str: "1.5" }}'
    return layer("Python", bottoms, tops, f"{named} {settings}", name=kind)


@pytest.mark.parametrize("top", ["fit", "scaled"])
def test_they_train_like_the_layers_that_they_imitate(top):
    head = inputs(x=(4, 3), y=(4, 2)) + fully_connected("x", "fit", 2, XAVIER)
    ours = python_layer("Gain", "fit", top) + python_layer("Loss", f"{top} y", "loss", "loss_weight: 2")
    stock = layer("Scale", "fit", top, "scale_param { num_axes: 0 filler { value: 1.5 } }", name="Gain")
    stock += layer("EuclideanLoss", f"{top} y", "loss", "loss_weight: 2")
    results = []
    for text in (ours, stock):
        write("net.prototxt", head + text)
        solver = demitasse.Solver(write_solver(weight_decay=0.1))
        loss = solver.step(3, x=X, y=Y)
        solver.snapshot()
        solver.step(1)
        solver.restore("solver_iter_3.solverstate")
        results.append({name: array.ravel() for name, array in weights_of(solver.net).items()} | {"loss": loss})
    assert_close(*results)


def test_one_without_bottoms_learns_its_blobs():
    write("net.prototxt", inputs(y=(4, 2)) + python_layer("Free", "", "z") + layer("EuclideanLoss", "z y", "loss"))
    solver = demitasse.Solver(write_solver(base_lr=4))
    solver.step(y=Y)
    assert_close(solver.net.params["Free"][0].data, Y)


def test_a_data_layer_runs_once_a_step_whatever_is_read():
    text = (
        python_layer("Counter", "", "x")
        + fully_connected("x", "fit", 2)
        + layer("Reduction", "fit", "loss", "loss_weight: 1")
    )
    write("net.prototxt", text)
    solver = demitasse.Solver(write_solver())
    solver.step(3)
    assert solver.net.blobs["fit"].data.any()
    assert (solver.net.layers[0].count, solver.net.layers[0].phase) == (3, caffe.TRAIN)
    assert (solver.net.blobs["x"].data == 3).all()


@pytest.fixture
def picking():
    """Its shapes depend on its data."""
    text = inputs(x=(4, 3)) + layer("TanH", "x", "t") + python_layer("Positive", "t", "kept")
    write(
        "net.prototxt",
        text + fully_connected("kept", "y", 2, "bias_term: false") + layer("ReLU", "y", "y", name="relu"),
    )
    write("net.caffemodel", caffemodel({"y": [W]}))
    np.save("x.npy", X)
    return lambda x: {"y": np.maximum(np.tanh(x[x[:, 0] > 0]) @ W.T, 0)}


def test_tops_may_change_shape(picking):
    net = caffe.Net("net.prototxt", "net.caffemodel", caffe.TEST)
    compiled = demitasse.compile("net.prototxt", "net.caffemodel", allow_python=True)
    for x in (X, abs(X), -X):
        assert_close(net.forward(x=x), picking(x))
        assert_close(compiled(x), picking(x))
    assert_close(compiled(x=normal(9, 3)), picking(normal(9, 3)))


def test_compile_runs_one_in_place_with_stored_blobs():
    path = write("net.prototxt", inputs(x=(4, 3)) + python_layer("Gain", "x", "x") + layer("AbsVal", "x", "y"))
    net, x = demitasse.compile(path, write("w", caffemodel({"Gain": [np.float32([3])]})), allow_python=True), X.copy()
    assert_close(net(x), {"y": 3 * abs(X)})
    assert_close(x, X, 0)
    assert [kernel.layers for kernel in net.memory.kernels] == [["y"]]


@pytest.mark.parametrize("words", ["compile net.prototxt", "inspect net.prototxt", "run net.prototxt -i x.npy"])
def test_nothing_is_imported_unless_allowed(picking, capsys, words):
    assert main(words.split()) == 1
    assert ("not a plan" if "run" in words else "--allow-python") in capsys.readouterr().err
    assert demitasse.compile("net.prototxt", outputs=["t"]).outputs == ["t"]
    assert "my_layers" not in sys.modules


def test_given_shapes_stand_in_for_a_data_layer():
    path = write("net.prototxt", python_layer("Counter", "", "x") + layer("AbsVal", "x", "y"))
    with refused('module "my_layers"', "allow_python=True", "--shape"):
        demitasse.compile(path)
    assert_close(demitasse.compile(path, shapes={"x": (4, 3)})(X), {"y": abs(X)})
    assert "my_layers" not in sys.modules
    assert_close(demitasse.compile(path, allow_python=True)(), {"y": np.ones((4, 3))})


def test_the_commands_with_permission(picking, folder, capsys):
    assert main(["inspect", "net.prototxt", "--allow-python", "--json"]) == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert sorted(kernel["layers"] for kernel in kernels) == [["t"], ["y", "relu"]]
    assert main(["run", "net.prototxt", "--allow-python", "-i", "x.npy", "-w", "net.caffemodel", "-o", "y.npz"]) == 0
    with np.load("y.npz") as results:
        assert_close(dict(results), picking(X))
    assert main(["run", "net.prototxt", "--allow-python", "-i", "x.npy"]) == 1
    assert "without weights" in capsys.readouterr().err
    assert main(["compile", "net.prototxt", "--allow-python"]) == 1
    assert "a plan cannot hold Python" in capsys.readouterr().err
    assert not list(folder.glob("*.plan"))


@pytest.mark.parametrize(("kind", "part"), [("Missing", "PYTHONPATH"), ("np", "not a subclass")])
def test_a_class_that_is_not_there(kind, part):
    with refused("net.prototxt:1", part):
        caffe.Net(write("net.prototxt", python_layer(kind, "", "x")), caffe.TEST)
