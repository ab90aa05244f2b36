"""Each tuned template on each target, at sizes around the edges of its vectors, tiles and tasks."""

import numpy as np
import pytest

import demitasse
from demitasse import caffe
from demitasse.caffe.timing import time_passes
from demitasse.compiler.options import choose_options
from helpers import (
    assert_close,
    caffemodel,
    conv,
    fully_connected,
    inputs,
    layer,
    model,
    normal,
    pool,
    use_target,
    write,
)

THREE = "kernel_size: 3 pad: 1"
TWO_GROUPS = "shuffle_channel_param { group: 2 }"
MOSTLY_ZERO = layer("Power", "x", "b", "power_param { shift: -1.2 }") + layer("ReLU", "b", "a")
EXPANDED = conv("x", "a", 170, "kernel_size: 1 pad: 1") + conv("a", "b", 170, THREE + " group: 170")
EXPANDED += layer("ReLU", "b", "c")
# A part of the algorithm's name, the channels that it reads, and the layers.
KERNELS = {
    "pointwise": ("direct", 69, layer("AbsVal", "x", "a") + conv("a", "y", 67)),
    "crossed": ("crossed", 19, layer("AbsVal", "x", "a") + conv("a", "y", 67)),
    "sparse crossed": (
        "sparse crossed",
        53,
        MOSTLY_ZERO + conv("a", "c", 80) + conv("c", "y", 3, THREE + " stride: 3"),
    ),
    "sparse": ("sparse direct", 149, MOSTLY_ZERO + conv("a", "y", 67)),
    "sparse spans": ("sparse direct", 331, MOSTLY_ZERO + conv("a", "y", 67)),
    "sparse taps": ("sparse direct", 70, MOSTLY_ZERO + conv("a", "y", 34, THREE + " stride: 2 group: 2")),
    "deep": ("direct", 160, conv("x", "y", 19, "kernel_size: 1")),
    "narrow groups": ("winograd", 24, conv("x", "y", 16, THREE + " group: 8")),
    "transposition": ("transposition", 37, layer("Permute", settings="permute_param { order: [0, 3, 2, 1] }")),
    "shuffle": ("interleaving", 38, conv("x", "a", 38) + layer("ShuffleChannel", "a", settings=TWO_GROUPS)),
    "planes": ("direct", 3, conv("x", "y", 20, "kernel_size: 2 pad: 1 stride: 2")),
    "planes into padding": (
        "direct",
        3,
        conv("x", "a", 40, "kernel_size: [3, 2] pad: [5, 3] stride: [1, 3] dilation: [2, 1]")
        + conv("a", "y", 6, THREE + " stride: 3"),
    ),
    "planes in a chain": (
        "> depthwise",
        2,
        conv("x", "a", 9, "kernel_size: [1, 3] pad: [0, 1] stride: [1, 3]") + conv("a", "y", 9, THREE + " group: 9"),
    ),
    "grouped": ("direct", 18, conv("x", "y", 34, "kernel_size: 3 stride: 2 pad: 1 group: 2")),
    "winograd": ("winograd", 17, conv("x", "y", 35, THREE)),
    "dilated winograd": ("dilated winograd", 17, conv("x", "y", 35, "kernel_size: 3 pad: 3 dilation: 3")),
    "unevenly dilated": ("dilated winograd", 9, conv("x", "y", 8, "kernel_size: [2, 5] pad: [4, 5] dilation: [5, 2]")),
    "long winograd": ("winograd", 9, conv("x", "y", 10, "kernel_size: [9, 13] pad: [4, 6]")),
    "long and dilated": (
        "dilated winograd",
        6,
        conv("x", "y", 4, "kernel_size: [1, 8] pad: [0, 7] dilation: 2 group: 2"),
    ),
    "deep winograd": ("winograd", 192, conv("x", "y", 19, THREE)),
    "winograd pool": (
        ", max pool",
        5,
        conv("x", "a", 32, "kernel_size: 5 pad: 2") + pool("a", "y", "kernel_size: 2 stride: 2"),
    ),
    "strided winograd": ("winograd", 3, conv("x", "y", 16, "kernel_size: 7 pad: 3 stride: 2")),
    "depthwise": ("depthwise", 21, conv("x", "y", 21, THREE + " group: 21")),
    "overhanging depthwise": ("depthwise", 9, conv("x", "y", 9, "kernel_size: [2, 3] pad: [5, 4] group: 9")),
    "strided depthwise": ("depthwise", 16, conv("x", "y", 16, "kernel_size: 5 pad: 2 stride: 2 group: 16")),
    "dilated depthwise": ("depthwise", 9, conv("x", "y", 9, "kernel_size: 3 pad: 2 dilation: 2 group: 9")),
    "depthwise sigmoid": ("depthwise", 21, conv("x", "a", 21, THREE + " group: 21") + layer("Sigmoid", "a")),
    "chain": (" > depthwise 3x3 > sparse direct", 7, EXPANDED + conv("c", "y", 35)),
    "levelled chain": (
        "depthwise 3x3 > sparse direct",
        70,
        MOSTLY_ZERO + conv("a", "d", 70, THREE + " group: 70") + layer("ReLU6", "d", "c") + conv("c", "y", 35),
    ),
    "crossed chain": (" > depthwise 3x3 > sparse crossed", 7, EXPANDED + conv("c", "y", 171)),
    "pool": ("max pool", 17, pool("x", "y", "kernel_size: 3 stride: 2 pad: 1")),
    "separable pool": ("pool 1x9", 17, pool("x", "y", "kernel_size: 9 pad: 4")),
    "separable mean": ("pool 1x9", 17, pool("x", "y", "pool: AVE kernel_size: 9 pad: 4")),
    "lrn": ("channel window", 33, layer("LRN", settings="lrn_param { alpha: 1 }")),
}


@pytest.fixture(params=["x86-64", "x86-64-v3", "wide", "native"])
def target(request, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    return use_target(request.param, monkeypatch)


def runs(net, algorithm):
    return any(algorithm in kernel.algorithm for kernel in net.memory.kernels)


@pytest.mark.parametrize("name", KERNELS)
def test_images(folder, target, name):
    algorithm, channels, text = KERNELS[name]
    files = model(folder, inputs(x=(1, channels, 12, 14)) + text)
    fixed = name == "winograd pool"  # only a size known to be even lets the pooling fuse
    files.compile(target=target, threads=3, dynamic=not fixed).save("net.plan")
    sizes = [(12, 14)] * 3 if fixed else [(1, 1), (23, 25), *((1 + n % 7, n) for n in range(2, 19))]
    nets = [demitasse.load("net.plan", threads=threads) for threads in (1, 2, 3, 7)]
    assert runs(nets[0], algorithm)
    for index, size in enumerate(sizes):
        files.check(nets[index % 4], x=normal(1 + index % 3, channels, *size))


@pytest.mark.parametrize("merges", [True, False])
@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_interleaving(folder, target, count, merges):
    def shape(length):
        return (2, count, 1, length) if merges else (2, length, 1, count)

    text = layer("Permute", "x", "a", "permute_param { order: [0, 3, 2, 1] }") + layer("ReLU", "a")
    for length in (32, 37, 1043):
        net = demitasse.compile(write("net.prototxt", inputs(x=shape(length)) + text), target=target, threads=3)
        x = normal(*shape(length))
        assert np.array_equal(net(x)["y"], np.maximum(x.transpose(0, 3, 2, 1), 0))
        assert runs(net, "interleaving") == (2 * count <= choose_options(target).target.lanes)


@pytest.mark.parametrize("extents", [(19,), (4, 7, 9)])
def test_lines_and_volumes(folder, target, extents):
    files = model(folder, inputs(x=(2, 10, *extents)) + conv("x", "y", 18, THREE + " group: 2"))
    net = files.compile(target=target, threads=3, dynamic=True)
    assert runs(net, "winograd")
    for batch, change in enumerate((0, -3, 2), 1):
        files.check(net, x=normal(batch, 10, *(extent + change for extent in extents)))


def test_a_volume_is_not_held_once_for_each_outer_tap(folder):
    text = inputs(x=(1, 32, 48, 48, 48)) + conv("x", "y", 32, "kernel_size: 5 pad: 2")
    net = demitasse.compile(write("net.prototxt", text), threads=2)
    assert runs(net, "winograd")
    assert net.memory.arena_bytes < 3.5 * 4 * 32 * 48**3


@pytest.mark.parametrize(("batch", "algorithm"), [(1, "matvec"), (13, "matmul")])
def test_products(folder, target, batch, algorithm):
    files = model(folder, inputs(x=(batch, 1043)) + layer("ReLU", "x", "a") + fully_connected("a", "y", 273))
    net = files.compile(target=target, threads=2, shapes={"x": (batch, 1043)})
    assert runs(net, algorithm)
    net.save("net.plan")
    for each in (net, demitasse.load("net.plan", threads=7)):
        for rows in (0, 1, 2, 7, 8, 9, 17, 300):
            files.check(each, x=normal(rows, 1043))
        files.check(each, x=-abs(normal(2, 1043)))


@pytest.mark.parametrize("outputs", [20, 80])
def test_skipping_zeros_lets_a_nan_through(folder, target, outputs):
    files = model(folder, inputs(x=(1, 80, 4, 4)) + MOSTLY_ZERO + conv("a", "y", outputs))
    x = np.zeros((1, 80, 4, 4), np.float32)
    x[0, 71, 2, 3] = np.nan
    assert (np.isnan(files.compile(target=target)(x)["y"]) == np.isnan(x).any(axis=1)).all()


@pytest.mark.parametrize("rectified", ["input", "output"])
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "groups"),
    [((1, 3, 1, 1), 2, 1, 1), ((3, 37, 9, 7), 203, 1, 1), ((1, 530, 8, 8), 17, 1, 1), ((2, 38, 21, 27), 70, 3, 2)],
)
def test_the_gradient_of_filters_skips_zeros(folder, target, monkeypatch, rectified, shape, outputs, size, groups):
    monkeypatch.setenv("DEMITASSE_TARGET", target)
    settings = f"kernel_size: {size} stride: {size} group: {groups} bias_term: false"
    text = inputs(x=shape) + layer("ReLU" if rectified == "input" else "AbsVal", "x", "a")
    text += conv("a", "c", outputs, settings) + layer("ReLU" if rectified == "output" else "AbsVal", "c", "y")
    text += layer("Reduction", "y", "loss", "reduction_param { operation: SUMSQ } loss_weight: 0.5")
    net = caffe.Net(write("net.prototxt", text), caffe.TRAIN)
    filters, x = net.params["c"][0], normal(*shape)
    filters.data[...] = normal(*filters.data.shape, seed=1)
    net.forward(x=x), net.backward()

    a = np.float64(np.maximum(x, 0) if rectified == "input" else abs(x))
    a = a.reshape(shape[0], groups, -1, shape[2] // size, size, shape[3] // size, size)
    c = np.einsum("ngcyixj,gocij->ngoyx", a, filters.data.reshape(groups, outputs // groups, -1, size, size))
    expected = np.einsum("ngoyx,ngcyixj->gocij", np.maximum(c, 0) if rectified == "output" else c, a)
    assert_close(filters.diff, expected.reshape(filters.data.shape))
    assert any("sparse packed" in kernel.algorithm for kernel in time_passes(net._engine, 1, True).kernels)


@pytest.mark.parametrize("before", ["AbsVal", "ReLU"])
def test_crossed_products_are_accurate_at_any_scale(folder, monkeypatch, before):
    """Pixels, channels and outputs of very different sizes; also pixels of one value, of equal ones, and of none."""
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    generator = np.random.default_rng(0)
    pixels, channels, outputs = (10 ** generator.uniform(-n, n, size) for n, size in [(20, 40), (5, 500), (5, 512)])
    x, weights = abs(generator.standard_normal((40, 500))), generator.standard_normal((512, 500))
    x[0], x[1], x[2], x[:, ::7], weights[3], weights[:, 5] = np.eye(500)[1], 1, 0, 0, 0, 0
    x, weights = np.float32(x * pixels[:, None] * channels), np.float32(weights * outputs[:, None] / channels)
    expected, sizes = np.float64(x) @ weights.T, np.float64(x) @ abs(weights.T)
    weights[4, 9], expected[:, 4] = np.nan, np.nan
    text = inputs(x=x.shape) + layer(before, "x", "a") + fully_connected("a", "y", 512, "bias_term: false")
    net = demitasse.compile(write("net.prototxt", text), write("net.caffemodel", caffemodel({"y": [weights]})))
    y, sound = net(x)["y"], np.arange(512) != 4
    assert runs(net, "crossed")
    assert np.isnan(y[3:, 4]).all()
    assert (abs(y - expected)[1:, sound] <= 2e-6 * sizes[1:, sound]).all()
    assert_close(y[0, sound] / outputs[sound], expected[0, sound] / outputs[sound], 2e-5)


@pytest.mark.parametrize("before", ["AbsVal", "ReLU"])
@pytest.mark.parametrize(("outputs", "channels", "weight"), [(40, 40, 0), (1, 1, 0), (40, 40, 1e-5)])
def test_a_channel_that_weights_keep_out_leaves_no_rounding(folder, monkeypatch, before, outputs, channels, weight):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    x, weights = abs(normal(30, 80)), normal(80, 80)
    x[:, :channels] *= 1e6
    weights[:outputs, :channels] *= weight
    text = inputs(x=x.shape) + layer(before, "x", "a") + fully_connected("a", "y", 80, "bias_term: false")
    net = demitasse.compile(write("net.prototxt", text), write("net.caffemodel", caffemodel({"y": [weights]})))
    y, expected = net(x)["y"], np.float64(x) @ weights.T
    assert runs(net, "crossed")
    assert_close(y[:, :outputs], expected[:, :outputs], 1e-5)
    assert_close(y, expected, 1e-5)


def test_the_code_of_a_long_stride_stays_short(folder):
    text = inputs(x=(1, 64, 512, 512)) + pool("x", "y", "pool: AVE kernel_size: 64 stride: 64")
    assert max(map(len, demitasse.compile(write("net.prototxt", text)).plan.sources)) < 50_000


FUNCTIONS = {"Exp": np.exp, "Log": np.log, "TanH": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}


def test_functions_are_accurate_over_the_whole_range(folder, target):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 4001), np.linspace(0, 87, 4001), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    text = inputs(x=x.shape) + "".join(layer(kind, "x", kind) for kind in FUNCTIONS)
    for kind, y in demitasse.compile(write("net.prototxt", text), target=target)(x).items():
        with np.errstate(all="ignore"):
            expected = FUNCTIONS[kind](x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(y, expected, rtol=1e-6, atol=2e-38, err_msg=kind)


def test_long_sums_stay_accurate(folder, target):
    x = np.full((1, 1_000_003), 0.1, np.float32)
    net = demitasse.compile(write("net.prototxt", inputs(x=x.shape) + layer("Reduction")), target=target)
    assert net(x)["y"] == pytest.approx(100_000.3, rel=2e-5)


def to_bfloat16(x):
    bits = np.float32(x).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize(
    ("algorithm", "shape", "text"),
    [
        ("bf16 direct", (2, 70, 5, 9), conv("x", "y", 67, "kernel_size: 1")),
        ("bf16 direct", (1, 6, 9, 9), conv("x", "y", 20, THREE + " dilation: 2 stride: 2")),
        ("bf16 matmul", (13, 134), fully_connected("x", "y", 273)),
        ("bf16 matvec", (2, 1043), fully_connected("x", "y", 273)),
    ],
)
def test_bfloat16_rounds_only_the_factors(folder, target, algorithm, shape, text):
    files = model(folder, inputs(x=shape) + text)
    net, x = files.compile(target=target, threads=3, precision="bf16"), normal(*shape)
    if "matvec" not in algorithm and "avx512bf16" not in net.plan.platform.features:
        return files.check(net, x=x)  # with no instruction for pairs, rounding would gain nothing
    assert runs(net, algorithm)
    exact = caffe.Net(files.prototxt, files.caffemodel, caffe.TEST)
    exact.params["y"][0].data[...] = to_bfloat16(exact.params["y"][0].data)
    assert_close(net(x)["y"], exact.forward(x=x if "matvec" in algorithm else to_bfloat16(x))["y"])
    x.view(np.uint32).flat[0] = 0xFFFFFFFF
    assert np.isnan(net(x)["y"]).any()


@pytest.mark.parametrize("halves", [1, 2, 3])
def test_two_terms_share_a_vector_when_outputs_are_few(folder, target, halves):
    outputs = halves * (choose_options(target).target.lanes // 2) - halves // 3
    files = model(folder, inputs(x=(1, 42, 9, 11)) + conv("x", "y", outputs))
    net = files.compile(target=target)
    assert halves == 2 or any(step.algorithm.startswith("folded") for step in net.plan.main.steps)
    files.check(net, x=normal(1, 42, 9, 11))


@pytest.mark.parametrize("dilation", [1, 3])
def test_an_image_too_large_for_the_cache(folder, dilation):
    files = model(folder, inputs(x=(1, 20, 250, 230)) + conv("x", "y", 24, f"{THREE} dilation: {dilation}"))
    net = files.compile(threads=2)
    assert any("expect_pixels" in source for source in net.plan.sources)
    files.check(net, x=normal(1, 20, 250, 230))
