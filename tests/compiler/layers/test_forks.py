"""The forks' differentiable layers against loops in NumPy, and their gradients against finite differences of those."""

import math

import numpy as np
import pytest

import demitasse
from demitasse import caffe
from helpers import assert_close, conv, fully_connected, inputs, layer, model, normal, pool, refused, write

F = np.float32


def c_round(x):
    return math.copysign(math.floor(abs(x) + 0.5), x)


def roi_pool(x, regions, rows=2, columns=3, scale=0.5):
    y = np.zeros((len(regions), x.shape[1], rows, columns))
    for r, i, j in np.ndindex(len(regions), rows, columns):
        left, top, right, bottom = (int(c_round(edge * scale)) for edge in regions[r, 1:])
        tall, wide = F(max(bottom - top + 1, 1)) / F(rows), F(max(right - left + 1, 1)) / F(columns)
        ys = slice(max(top + math.floor(F(i) * tall), 0), max(top + math.ceil(F(i + 1) * tall), 0))
        xs = slice(max(left + math.floor(F(j) * wide), 0), max(left + math.ceil(F(j + 1) * wide), 0))
        if (patch := x[int(regions[r, 0]), :, ys, xs]).size:
            y[r, :, i, j] = patch.max((1, 2))
    return y


def psroi_pool(x, regions, side=2, scale=0.5):
    y = np.zeros((len(regions), x.shape[1] // side**2, side, side))
    for r, c, i, j in np.ndindex(y.shape):
        left, top, right, bottom = (np.array([*map(c_round, regions[r, 1:])]) + np.array([0, 0, 1, 1])) * scale
        tall, wide = max(bottom - top, 0.1) / side, max(right - left, 0.1) / side
        ys = slice(max(math.floor(top + i * tall), 0), max(math.ceil(top + (i + 1) * tall), 0))
        xs = slice(max(math.floor(left + j * wide), 0), max(math.ceil(left + (j + 1) * wide), 0))
        if (patch := x[int(regions[r, 0]), (c * side + i) * side + j, ys, xs]).size:
            y[r, c, i, j] = patch.mean()
    return y


def bilinear(x, height, width):
    for axis, size in ((2, height), (3, width)):
        places, known = np.linspace(0, x.shape[axis] - 1, size), np.arange(x.shape[axis])
        x = np.apply_along_axis(lambda line: np.interp(places, known, line), axis, x)  # noqa: B023
    return x


def unpool(x, mask, height, width):
    y = np.zeros((*x.shape[:2], height * width))
    for n, c, i, j in np.ndindex(x.shape):
        y[n, c, int(mask[n, c, i, j])] = x[n, c, i, j]
    return y.reshape(*x.shape[:2], height, width)


def reorg(x, reverse):
    batch, channels, height, width = x.shape
    fine, sources = (batch, channels // 4, 2 * height, 2 * width), np.zeros(x.shape, int)
    for n, c, i, j in np.ndindex(x.shape):
        phase, channel = divmod(c, channels // 4)
        sources[n, c, i, j] = np.ravel_multi_index((n, channel, 2 * i + phase // 2, 2 * j + phase % 2), fine)
    if reverse:
        return x.ravel()[np.argsort(sources.ravel())].reshape(fine)
    return x.ravel()[sources].reshape(batch, 4 * channels, height // 2, width // 2)


def depthwise(x, w, b):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("ncyxij,cij->ncyx", windows, w[:, 0]) + b[:, None, None]


def smooth_l1(x, targets, inside=1, outside=1, sigma=1):
    d = abs((x - targets) * inside)
    return (outside * np.where(d < sigma**-2, (sigma * d) ** 2 / 2, d - sigma**-2 / 2)).sum() / len(x)


def standardized(x, eps):
    return (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + eps)


X, WIDE, ROWS = normal(2, 8, 4, 6), normal(2, 20, 7, 9), [normal(5, 8, seed=seed) for seed in range(4)]
MASK = np.random.default_rng(0).permuted(np.tile(np.arange(77), (2, 8, 1)), axis=2)[..., :24].reshape(X.shape)
# Whole, on halves, partly and wholly outside, tiny, and inside out.
REGIONS = [[0, 0, 0, 17, 13], [1, 3, 1, 13, 9], [1, -7, -3, 5, 30], [0, 40, 2, 50, 9]]
REGIONS += [[1, 4.2, 4.2, 4.4, 4.4], [0, 9, 9, 2, 2]]
ROI = "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"
DEPTHWISE = "convolution_param { num_output: 8 kernel_size: 3 %s }"

# The type, its settings, its bottoms, how many of those have a gradient, and its formula.
# fmt: off
CASES = [
    ("Axpy", "", [normal(2, 8, 1, 1), X, X[::-1]], 3, lambda a, x, y: a * x + y),
    ("BN", "bn_param { bn_mode: INFERENCE }", [X], 1, lambda x, a, b: a * x + b),
    ("BN", "", [X], 1, lambda x, a, b: a * standardized(x, 1e-9) + b),
    ("BN", "bn_param { eps: 9 }", [X], 1, lambda x, a, b, mean, var: a * (x - mean) / np.sqrt(var + 9) + b),
    ("ConvolutionDepthwise", DEPTHWISE % "", [X], 1, depthwise),
    ("DepthwiseConvolution", DEPTHWISE % "group: 8", [X], 1, depthwise),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", [X], 1, lambda x: 0.75 * x),
    ("Interp", "interp_param { height: 9 width: 4 }", [X], 1, lambda x: bilinear(x, 9, 4)),
    ("Interp", "interp_param { zoom_factor: 3 pad_beg: -1 }", [X], 1, lambda x: bilinear(x[..., 1:, 1:], 7, 13)),
    ("Interp", "interp_param { shrink_factor: 4 }", [X], 1, lambda x: bilinear(x, 1, 2)),
    ("Interp", "", [X[..., :1, :1], WIDE], 1, lambda x, like: bilinear(x, 7, 9)),
    ("Normalize", "", [X], 1, lambda x, a: a * x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True))),
    ("Normalize", "norm_param { across_spatial: false channel_shared: false eps: 2 }", [X], 1,
     lambda x, a: a[:, None, None] * x / np.sqrt((x * x).sum(1, keepdims=True) + 2)),
    ("Permute", "permute_param { order: [2, 0] }", [X], 1, lambda x: x.transpose(2, 0, 1, 3)),
    ("Pooling", "pooling_param { kernel_size: 3 stride: 3 ceil_mode: false }", [X], 1,
     lambda x: x[:, :, :3].reshape(2, 8, 1, 3, 2, 3).max((3, 5))),
    ("PSROIPooling", "psroi_pooling_param { spatial_scale: 0.5 output_dim: 5 group_size: 2 }", [WIDE, REGIONS], 1,
     psroi_pool),
    ("ReLU6", "relu6_param { negative_slope: 0.5 }", [5 * X], 1, lambda x: np.where(x < 0, x / 2, x.clip(0, 6))),
    ("Reorg", "reorg_param { stride: 2 }", [X], 1, lambda x: reorg(x, False)),
    ("Reorg", "reorg_param { stride: 2 reverse: true }", [X], 1, lambda x: reorg(x, True)),
    ("ROIPooling", ROI, [WIDE, REGIONS], 1, roi_pool),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [X], 1, lambda x: x[:, [0, 4, 1, 5, 2, 6, 3, 7]]),
    ("SmoothL1Loss", "", ROWS[:3], 1, smooth_l1),
    ("SmoothL1Loss", "smooth_l1_loss_param { sigma: 2 }", ROWS, 1, lambda *bottoms: smooth_l1(*bottoms, sigma=2)),
    ("Upsample", "upsample_param { scale: 3 }", [X], 1, lambda x: x.repeat(3, 2).repeat(3, 3)),
    ("Upsample", "", [X, MASK], 1, lambda x, mask: unpool(x, mask, 8, 12)),
    ("Upsample", "upsample_param { upsample_h: 7 upsample_w: 11 }", [X, MASK], 1, lambda x, m: unpool(x, m, 7, 11)),
]
# fmt: on


@pytest.mark.parametrize(("kind", "settings", "bottoms", "differentiable", "formula"), CASES, ids=[c[0] for c in CASES])
def test_values_and_gradients(kind, settings, bottoms, differentiable, formula, folder):
    bottoms = {f"x{index}": np.asarray(x, F) for index, x in enumerate(bottoms)}
    declared = inputs(**{name: x.shape for name, x in bottoms.items()})
    files = model(folder, "force_backward: true\n" + declared + layer(kind, " ".join(bottoms), "y", settings))
    arguments = [x.astype(float) for x in (*bottoms.values(), *files.weights.get("y", []))]
    expected = {"y": formula(*arguments)}
    assert_close(files.expected(bottoms), expected, 1e-5)
    net = caffe.Net(files.prototxt, caffe.TEST, weights=files.caffemodel if files.weights else None)
    assert_close(net.forward(**bottoms), expected, 1e-5)

    net.blobs["y"].diff[...] = weights = normal(*np.shape(expected["y"]), seed=1)
    net.backward()
    blobs = [*(net.blobs[name] for name in bottoms), *net.params.get("y", [])]
    for index in (*range(differentiable), *range(len(bottoms), len(blobs))[:2]):
        direction = normal(*arguments[index].shape, seed=2).astype(float)
        ahead, behind = (
            formula(*(x + step * direction if i == index else x for i, x in enumerate(arguments)))
            for step in (1e-6, -1e-6)
        )
        slope = ((ahead - behind) * weights).sum() / 2e-6
        assert (blobs[index].diff * direction).sum() == pytest.approx(slope, rel=1e-4, abs=1e-4)


def test_resizing_between_convolutions_takes_any_size(folder):
    text = (
        inputs(x=(1, 3, 8, 8))
        + conv("x", "a", 8)
        + pool("a", "small mask", "pool: MAX kernel_size: 3 stride: 2")
        + layer("Upsample", "small mask", "b")
        + layer("ShuffleChannel", "b", "c", "shuffle_channel_param { group: 2 }")
        + layer("Upsample", "c", "d", "upsample_param { scale: 2 }")
        + layer("Reorg", "d", "e", "reorg_param { stride: 2 }")
        + layer("Interp", "e", "f", "interp_param { zoom_factor: 2 }")
        + conv("f", "y", 4)
    )
    files = model(folder, text)
    net = files.compile(dynamic=True)
    net.save("net.plan")
    for shape in ((1, 3, 8, 8), (2, 3, 6, 12)):
        files.check(demitasse.load("net.plan"), x=normal(*shape))


def test_pspnet_bn_keeps_running_averages_unless_frozen(folder):
    fillers = "slope_filler { value: 2 } bias_filler { value: 1 } momentum: 0.75 eps: 0.5"
    text = inputs(x=X.shape) + layer("BN", "x", "y", f"bn_param {{ {fillers} }}")
    text += layer("BN", "x", "z", f"bn_param {{ {fillers} frozen: true }}")
    net = caffe.Net(write("net.prototxt", text), caffe.TRAIN)
    assert_close(net.forward(x=X), {"y": 2 * standardized(X, 0.5) + 1, "z": 2 * X / 1.5**0.5 + 1})
    assert_close([blob.data.ravel() for blob in net.params["y"][2:]], [X.mean((0, 2, 3)) / 4, X.var((0, 2, 3)) / 4])


def test_dropout_need_not_scale_in_training(folder):
    text = inputs(x=(1, 99)) + layer("Dropout", "x", "y", "dropout_param { scale_train: false }")
    net = demitasse.compile(write("net.prototxt", text), phase="train")
    assert np.unique(net(np.ones((1, 99)))["y"]).tolist() == [0, 1]


def test_regions_of_any_number_and_size_stay_inside_memory(folder):
    text = inputs(x=WIDE.shape, regions=(1, 5)) + layer("ROIPooling", "x regions", "y", ROI)
    net = demitasse.compile(write("net.prototxt", text), threads=2)
    regions = np.random.default_rng(0).uniform([0, -4, -4, 0, 0], [2, 12, 12, 24, 24], (700, 5)).astype(F)
    assert_close(net(x=WIDE, regions=regions)["y"], roi_pool(WIDE, regions), 0)
    assert net(x=WIDE, regions=regions[:0])["y"].shape == (0, 20, 2, 3)
    wild = [[0, np.nan, 0, 5, 5], [1, -np.inf, -1e30, np.inf, 1e30], [0, 1e20, 1e20, -1e20, np.nan]]
    assert np.isin(net(x=WIDE, regions=wild)["y"], [0, *WIDE.ravel()]).all()
    with refused('"y"', "index 2 is outside the range 0 to 1"):
        net(x=WIDE, regions=[[2, 0, 0, 1, 1]])


def test_a_mask_from_a_larger_image_is_refused(folder):
    text = inputs(x=X.shape, mask=X.shape) + layer("Upsample", "x mask")
    with refused("index 96 is outside the range 0 to 95"):
        demitasse.compile(write("net.prototxt", text))(x=X, mask=np.full(X.shape, 96))


@pytest.mark.parametrize(
    ("kind", "settings", "complaint"),
    [
        ("BN", "bn_param { bn_mode: LEARN frozen: true }", "mixes SegNet's bn_mode with PSPNet's frozen"),
        ("Interp", "", "give height and width"),
        ("Interp", "interp_param { zoom_factor: 2 pad_end: 1 }", "can only crop"),
        ("Permute", "permute_param { order: [1, 1] }", "names an axis twice"),
        ("Pooling", "pooling_param { kernel_size: 1 ceil_mode: true round_mode: CEIL }", "not both"),
        ("Reorg", "reorg_param { stride: 3 }", "must divide the 8 channels"),
        ("ShuffleChannel", "shuffle_channel_param { group: 3 }", "must divide the 8 channels"),
        ("Upsample", "upsample_param { pad_out_h: true }", "need a pooling mask"),
        ("Upsample", "upsample_param { mode: 1 }", 'has no field "mode"'),
    ],
)
def test_bad_settings(kind, settings, complaint, folder):
    with refused("net.prototxt:2", complaint):
        demitasse.compile(write("net.prototxt", inputs(x=X.shape) + layer(kind, settings=settings)))


def test_a_fast_rcnn_head_trains(folder):
    """Each region's class is the brightest channel in it, which only the convolution under the pooling can tell."""
    filler = 'weight_filler { type: "xavier" }'
    write(
        "net.prototxt",
        inputs(x=(2, 3, 16, 16), regions=(8, 5), labels=(8,), targets=(8, 4), weights=(8, 4))
        + conv("x", "features", 8, "kernel_size: 2 stride: 2 " + filler)
        + layer("ROIPooling", "features regions", "pooled", ROI)
        + fully_connected("pooled", "scores", 3, filler).replace("inner_", "param { lr_mult: 0 } inner_", 1)
        + fully_connected("pooled", "boxes", 4, filler)
        + layer("SoftmaxWithLoss", "scores labels", "class_loss")
        + layer("SmoothL1Loss", "boxes targets weights weights", "box_loss"),
    )
    settings = 'net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" random_seed: 1'
    solver, generator, losses = caffe.SGDSolver(write("solver.prototxt", settings)), np.random.default_rng(0), []
    blobs = solver.net.blobs
    blobs["weights"].data[...] = 1
    blobs["regions"].data[...] = [[n, 8 * j, 8 * i, 8 * j + 6, 8 * i + 6] for n, i, j in np.ndindex(2, 2, 2)]
    for _ in range(200):
        labels = generator.integers(3, size=(2, 2, 2))
        colours = np.eye(3)[labels].transpose(0, 3, 1, 2).repeat(8, 2).repeat(8, 3)
        blobs["x"].data[...] = colours + generator.normal(0, 0.05, colours.shape)
        blobs["labels"].data[...], blobs["targets"].data[...] = labels.ravel(), labels.reshape(8, 1) / 2
        solver.step(1)
        losses.append([float(blobs[name].data) for name in ("class_loss", "box_loss")])
    assert (np.mean(losses[-10:], 0) < 0.1 * np.array(losses[0])).all()
