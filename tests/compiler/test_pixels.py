"""Built-in preprocessing against the same arithmetic in NumPy."""

import numpy as np
import pytest

import demitasse
from demitasse import Pixels
from demitasse.commands.main import main
from helpers import assert_close, conv, fully_connected, inputs, layer, model, normal, pool, refused

IMAGE = inputs(x=(1, 3, 9, 21))
PADDED = conv("x", "y", 16, "kernel_size: 3 pad: 1")


def images(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def floats(pixels, mean=0, scale=1):
    return (pixels.transpose(0, 3, 1, 2).astype(float) - mean) * scale


@pytest.mark.parametrize(
    "first", [PADDED, fully_connected("x", "y", 5), pool("x", "y", "kernel_size: 2"), layer("Concat", "x x"), ""]
)
def test_any_layer_may_come_first(first, folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    files, x = model(folder, IMAGE + first), images(2, 9, 21, 3)
    assert_close(files.compile(pixels=Pixels())(x), files.expected({"x": floats(x)}))


def test_it_costs_no_kernel_where_the_input_is_copied_anyway(folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    files, pixels = model(folder, IMAGE + PADDED), Pixels([104, 117, 123], 0.017, reverse_channels=True)
    assert len(files.compile(pixels=pixels).memory.kernels) == len(files.compile().memory.kernels)


def test_a_saved_plan_takes_pixels_of_any_size(folder):
    files, mean = model(folder, IMAGE + PADDED), np.reshape([104, 117, 123], (3, 1, 1))
    files.compile(pixels=Pixels(mean.ravel(), 0.017, reverse_channels=True), dynamic=True).save("net.plan")
    net = demitasse.load("net.plan")
    assert net.inputs == {"x": (1, 9, 21, 3)}
    for x in (images(1, 9, 21, 3), images(3, 2, 70, 3)[:, :, ::2]):
        assert_close(net(x), files.expected({"x": floats(x[..., ::-1], mean, 0.017)}))
    with refused('input "x" takes uint8', "float32"):
        net(normal(1, 9, 21, 3))
    with refused("batch x height x width x 3", "1x3x9x21"):
        net(images(1, 3, 9, 21))


def test_commands_take_the_middle_of_a_mean_image(folder):
    files, mean, x = model(folder, IMAGE + PADDED), normal(3, 12, 25) * 50, images(2, 9, 21, 3)
    np.save("mean.npy", mean)
    np.save("x.npy", x)
    assert main(["compile", "net.prototxt", "-w", "net.caffemodel", "--pixels", "x", "--mean", "mean.npy"]) == 0
    assert main(["run", "net.plan", "-i", "x.npy", "-o", "out.npz"]) == 0
    with np.load("out.npz") as results:
        assert_close(dict(results), files.expected({"x": floats(x, mean[:, 1:10, 2:23])}))


@pytest.mark.parametrize(
    ("pixels", "part"),
    [
        (Pixels(mean=[1, 2]), "each of the 3 channels"),
        (Pixels(mean=np.zeros((3, 8, 21))), "3x8x21"),
        (Pixels(scale=np.inf), "not finite"),
        (Pixels(mean="mean.npy"), "not an array of numbers"),
        ({"data": Pixels()}, 'no image input "data"'),
        (True, "must be a demitasse.Pixels"),
    ],
)
def test_refusals(pixels, part, folder):
    with refused(part):
        model(folder, IMAGE + PADDED).compile(pixels=pixels)
