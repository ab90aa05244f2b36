"""Each CUDA template against the float64 evaluator, at sizes around the edges of its vectors, tiles and parts."""

import os

import numpy as np
import pytest
from random_nets import other_shapes, random_net

import demitasse
from demitasse.codegen.targets import Target
from demitasse.compiler.passes import gpu_algorithms, gpu_costs
from helpers import assert_close, caffemodel, conv, fully_connected, inputs, layer, model, normal, pool, refused, write

THREE = "kernel_size: 3 pad: 1"
# A part of the algorithm's name, the channels that it reads, and the layers.
KERNELS = {
    "pointwise": ("packed gemm", 20, layer("ReLU", "x", "a") + conv("a", "y", 68)),
    "odd": ("packed gemm", 3, conv("x", "y", 35, "kernel_size: 5 stride: 2 pad: 3")),
    "grouped": ("sum of parts", 24, conv("x", "y", 34, "kernel_size: 3 dilation: 2 pad: 2 group: 2")),
    "deconvolution": ("packed gemm", 8, conv("x", "y", 4, "kernel_size: 4 stride: 2 pad: 1", "Deconvolution")),
    "depthwise": ("depthwise", 12, conv("x", "y", 12, THREE + " group: 12")),
    "pool": ("max pool", 17, pool("x", "y", "kernel_size: 3 stride: 2 pad: 1")),
    "lrn": ("channel window", 33, layer("ReLU", "x", "a") + layer("LRN", "a", settings="lrn_param { alpha: 1 }")),
    "lrn by fours": ("channel window", 12, layer("LRN", settings="lrn_param { alpha: 1 local_size: 7 }")),
    "chunks": ("packed gemm", 48, conv("x", "a", 64, THREE) + conv("a", "y", 20, "kernel_h: 1 kernel_w: 3 pad: 1")),
    "softmax": ("reduce max", 8, layer("Softmax")),
}


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")


@pytest.fixture
def unpacked(monkeypatch):
    """As on a GPU with slow tensor cores, or with weights that change."""
    monkeypatch.setattr(gpu_algorithms._Chooser, "packs", lambda *arguments: False)


@pytest.mark.parametrize("name", ["pointwise", "odd", "grouped", "deconvolution"])
def test_images_without_packing(folder, cupy, forced, unpacked, name):
    check_images(folder, "implicit gemm", *KERNELS[name][1:])


@pytest.mark.parametrize("name", KERNELS)
def test_images(folder, cupy, forced, name):
    check_images(folder, *KERNELS[name])


def check_images(folder, algorithm, channels, text):
    files = model(folder, inputs(x=(1, channels, 12, 14)) + text)
    files.compile(device="cuda", dynamic=True).save("net.plan")
    net = demitasse.load("net.plan")
    assert any(algorithm in kernel.algorithm for kernel in net.memory.kernels)
    for batch, *size in [(1, 1, 1), (2, 23, 25), (1, 4, 8), (3, 3, 11), (1, 5, 13), (0, 4, 4)]:
        files.check(net, x=normal(batch, channels, *size))


def convolution(channels, outputs, settings, kind="Convolution"):
    return channels, conv("x", "y", outputs, settings, kind)


PACKED = {
    "planes": convolution(3, 35, "kernel_size: 5 stride: 2 pad: 3"),
    "pointwise": convolution(70, 68, "kernel_size: 1 pad: 1"),
    "odd": convolution(7, 5, THREE),
    "grouped": convolution(24, 34, "kernel_size: 3 dilation: 2 pad: 2 group: 2"),
    "half lines": convolution(48, 20, "kernel_h: 1 kernel_w: 3 pad: 1"),
    "whole lines": convolution(64, 16, THREE),
    "deconvolution": convolution(8, 4, "kernel_size: 4 stride: 2 pad: 1", "Deconvolution"),
}


def with_short_weights(files):
    """Whole numbers that no precision rounds, so that tensor cores must give float32's result."""
    files.weights = {name: [np.rint(9 * b / abs(b).max()) for b in blobs] for name, blobs in files.weights.items()}
    write(files.caffemodel, caffemodel(files.weights))
    return files


@pytest.mark.parametrize(("name", "precision"), list(zip(PACKED, ["fp16", "tf32", "bf16"] * 3, strict=False)))
def test_packed_weights(folder, cupy, forced, name, precision):
    channels, text = PACKED[name]
    files = with_short_weights(model(folder, inputs(x=(1, channels, 12, 14)) + text))
    net = files.compile(device="cuda", precision=precision, dynamic=True)
    for batch, *size in [(2, 13, 15), (1, 1, 1), (3, 3, 11), (0, 4, 4)]:
        files.check(net, x=np.rint(9 * normal(batch, channels, *size)))
    assert any("packed gemm" in kernel.algorithm for kernel in net.memory.kernels)


def test_packed_weights_follow_the_order_of_flattened_images(folder, cupy):
    text = inputs(x=(3, 6, 6, 8)) + pool("x", "a", "kernel_size: 2 stride: 2") + fully_connected("a", "y", 21)
    files = with_short_weights(model(folder, text))
    files.check(files.compile(device="cuda", precision="fp16"), x=np.rint(9 * normal(3, 6, 6, 8)))


@pytest.mark.parametrize("tile", gpu_algorithms._TILES, ids=str)
def test_every_tile(folder, cupy, monkeypatch, unpacked, tile):
    monkeypatch.setattr(gpu_algorithms, "_TILES", [tile])
    files = model(folder, inputs(x=(130, 44)) + fully_connected("x", "y", 132))
    net = files.compile(device="cuda")
    for rows in (130, 127, 33):
        files.check(net, x=normal(rows, 44))
    assert str(tile) in net.memory.kernels[0].algorithm


CREWS = [
    (shape, precision, together)
    for shape in gpu_costs._SHAPES
    for precision in ("fp32", "tf32" if shape[1] in (16, 48) else "bf16" if shape[1] == 96 else "fp16")
    for together in ((True, False) if shape[3] == 1 else (False,))
    if shape[0] * shape[1] // shape[2] <= gpu_costs._MOST_SUMS[precision]
]


@pytest.mark.parametrize(("shape", "precision", "together"), CREWS, ids=str)
def test_every_crew(folder, cupy, monkeypatch, shape, precision, together):
    monkeypatch.setattr(gpu_costs, "_SHAPES", [shape])
    if not together:
        monkeypatch.setattr(Target, "has_warpgroups", False)
    files = model(folder, inputs(x=(70, 1100)) + fully_connected("x", "y", 36))
    net, (weights, bias) = files.compile(device="cuda", precision=precision), files.weights["y"]
    for x in (normal(70, 1100), normal(1, 1100)):
        assert_close(net(x)["y"], rounded(x, precision) @ rounded(weights.T, precision) + bias, 5e-6)
    assert f"{shape[0]}x{shape[1]}" in net.memory.kernels[0].algorithm


def test_fp32_on_tensor_cores_is_as_accurate_as_float32_arithmetic(folder, cupy):
    """With all terms positive, errors that lean one way would add up."""
    files = model(folder, inputs(x=(16, 9000)) + fully_connected("x", "y", 32, "bias_term: false"))
    x, weights = abs(normal(16, 9000)), abs(normal(32, 9000))
    write(files.caffemodel, caffemodel({"y": [weights]}))
    exact, in_order = x.astype(float) @ weights.T, np.cumsum(x[:, None] * weights, axis=2)[..., -1]
    assert abs(files.compile(device="cuda")(x)["y"] - exact).max() < abs(in_order - exact).max()


@pytest.mark.parametrize("shape", [(64, 64, 4, 1), (16, 16, 1, 4), None], ids=str)
def test_fp32_takes_the_largest_floats_and_infinities(request, folder, cupy, monkeypatch, shape):
    """Max pooling gives the lowest float for a window outside the image."""
    monkeypatch.setattr(gpu_costs, "_SHAPES", [shape])
    if not shape:
        request.getfixturevalue("unpacked")
    files = model(folder, inputs(x=(5, 40)) + fully_connected("x", "y", 8, "bias_term: false"))
    x, largest = normal(5, 40), np.finfo(np.float32).max
    x[:, 3] = [-largest, largest, -np.inf, np.inf, np.nan]
    expected = x.astype(float) @ files.weights["y"][0].T
    np.testing.assert_allclose(files.compile(device="cuda")(x)["y"], expected, rtol=1e-6)


def rounded(x, precision):
    """To the nearest number with so many bits, by NumPy's own arithmetic."""
    fraction, exponent = np.frexp(x.astype(float))
    scaled = fraction * 2.0 ** {"fp32": 24, "tf32": 11, "fp16": 11, "bf16": 8}[precision]
    whole = np.trunc(scaled + np.sign(scaled) / 2) if precision == "tf32" else np.rint(scaled)
    return x.astype(np.float16).astype(float) if precision == "fp16" else np.ldexp(whole * fraction / scaled, exponent)


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize(("depth", "outputs", "settings"), [(100, 132, ""), (75, 67, ""), (37, 64, "transpose: true")])
@pytest.mark.parametrize("packs", [True, False])
def test_tensor_cores_round_the_factors_and_nothing_else(
    request, folder, cupy, packs, precision, depth, outputs, settings
):
    if not packs:
        request.getfixturevalue("unpacked")
    files = model(folder, inputs(x=(70, depth)) + fully_connected("x", "y", outputs, settings))
    x, (weights, bias) = normal(70, depth), files.weights["y"]
    expected = rounded(x, precision) @ rounded(weights if settings else weights.T, precision) + bias
    assert_close(files.compile(device="cuda", precision=precision)(x)["y"], expected, 5e-6)


@pytest.mark.parametrize(("shape", "axis"), [((1, 1_000_003), 0), ((3, 4096), 1), ((700, 5), 1), ((9, 40), 1)])
def test_long_and_short_sums_stay_accurate(folder, cupy, shape, axis):
    x = normal(*shape) + np.float32(3)
    text = inputs(x=shape) + layer("Reduction", settings=f"reduction_param {{ axis: {axis} }}")
    result = demitasse.compile(write("net.prototxt", text), device="cuda")(x)["y"]
    np.testing.assert_allclose(result, x.astype(float).sum(axis=tuple(range(axis, 2))), rtol=2e-6)


def test_nan_comes_through(folder, cupy):
    text = inputs(x=(1, 4, 6, 6)) + conv("x", "a", 4) + layer("ReLU", "a", "a", name="relu")
    x = normal(1, 4, 6, 6)
    x[0, 1, 5, 5] = np.nan
    y = model(folder, text + pool("a", "y", "kernel_size: 2 stride: 2")).compile(device="cuda")(x)["y"]
    assert np.isnan(y[0, :, 2, 2]).all() and np.isnan(y).sum() == 4


def test_an_index_out_of_range_is_refused_and_the_net_goes_on(folder, cupy):
    files = model(folder, inputs(x=(3,)) + layer("Embed", settings="embed_param { input_dim: 5 num_output: 8 }"))
    net = files.compile(device="cuda")
    for bad in (5, -1, 1e30, np.nan):
        with refused('layer "y"', "0 to 4"):
            net(np.float32([1, bad, 2]))
        files.check(net, x=np.float32([4, 0, 2]))


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RANDOM_NETS", "100:104").split(":"))))
def test_random_net(seed, folder, cupy, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", ("force", "auto", "force", "auto", "off")[seed % 5])
    text, shape = random_net(seed, folder)
    print(text)
    files = model(folder, text, seed)
    net = files.compile(device="cuda", dynamic=seed % 3 == 0)
    files.check(net, data=normal(*shape))
    arrays = {"data": normal(*other_shapes(seed, shape)[0])}
    try:
        expected = files.expected(arrays)
    except demitasse.Error:
        return
    assert_close(net(**arrays), expected)


@pytest.mark.parametrize("tiles", [1, 9, 72, 131, 133, 264, 288, 1000])
def test_a_deep_sum_leaves_little_of_its_last_wave_empty(tiles):
    room = 264 * gpu_algorithms._waves(tiles, 264, 10**6)
    assert room // tiles * tiles >= 0.9 * room
    assert gpu_algorithms._waves(tiles, 264, 16) == -(-tiles // 264)
