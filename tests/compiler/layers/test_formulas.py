"""Every layer type, compiled, against its formula in NumPy."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from demitasse.compiler.layers import LAYER_TYPES
from helpers import assert_close, inputs, layer, model, normal


@dataclass
class Case:
    kind: str
    settings: str
    bottoms: list
    formula: object  # from the bottoms and then the weights, to the top or a tuple of tops
    tops: int = 1


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def by_channel(values, rank=4):
    return values.reshape(-1, *(1,) * (rank - 2))


def shifted(x, kernel, stride=1, pad=0, dilation=1):
    """What each tap of a kernel sees of the padded input."""
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * len(kernel))
    for tap in np.ndindex(*kernel):
        ends = (n - (k - 1 - t) * dilation for n, k, t in zip(x.shape[2:], kernel, tap, strict=True))
        yield tap, x[:, :, *(slice(t * dilation, end, stride) for t, end in zip(tap, ends, strict=True))]


def convolve(x, w, b, groups=1, **window):
    def group(x, w):
        return sum(np.einsum("nc...,oc->no...", seen, w[..., *tap]) for tap, seen in shifted(x, w.shape[2:], **window))

    return np.concatenate(list(map(group, np.split(x, groups, 1), np.split(w, groups))), 1) + by_channel(b, x.ndim)


def deconvolve(x, w, b, stride, pad, dilation=1):
    inputs, each, span = x.shape[1], w.shape[1], (w.shape[2] - 1) * dilation + 1
    y = np.zeros((len(x), len(b), *((n - 1) * stride + span for n in x.shape[2:])))
    for n, c, i, j in np.ndindex(*x.shape):
        first = c // (inputs * each // len(b)) * each
        y[n, first : first + each, i * stride :, j * stride :][:, :span:dilation, :span:dilation] += (
            x[n, c, i, j] * w[c]
        )
    return y[:, :, pad : y.shape[2] - pad, pad : y.shape[3] - pad] + by_channel(b)


def pooled(x, combine, size, stride, pad=0, rounding=math.ceil):
    """`combine` gets a window's values, their positions, and its area with the padding."""

    def spans(n):
        starts = [i * stride - pad for i in range(rounding((n + 2 * pad - size) / stride) + 1)]
        return [(max(a, 0), a + size, min(a + size, n + pad) - a) for a in starts if not (pad and a >= n)]

    positions = np.arange(x[0, 0].size).reshape(x.shape[2:])
    rows, columns = map(spans, x.shape[2:])
    results = [
        combine(image[a:b, c:d].ravel(), positions[a:b, c:d].ravel(), height * width)
        for image in x.reshape(-1, *x.shape[2:])
        for (a, b, height), (c, d, width) in itertools.product(rows, columns)
    ]
    return np.reshape(results, (*x.shape[:2], len(rows), len(columns)))


def largest(values, positions, area):
    return values.max()


def average(values, positions, area):
    return values.sum() / area


def lrn(x):
    energy = np.stack([(x[:, max(c - 2, 0) : c + 3] ** 2).sum(1) for c in range(x.shape[1])], 1)
    return x * (2 + 0.5 / 5 * energy) ** -0.75


def lstm_step(cell, gates, cont):
    admit, forget, emit, candidate = np.split(gates, 4, -1)
    cell = cont[..., None] * sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
    return cell, sigmoid(emit) * np.tanh(cell)


def lstm(x, cont, hidden, cell, w, b, u, static=0):
    outputs = []
    for step, continues in zip(x, cont, strict=True):
        cell, hidden = lstm_step(cell, step @ w.T + b + static + (continues[:, None] * hidden) @ u.T, continues)
        outputs.append(hidden)
    return np.reshape(outputs, (3, 2, 5)), hidden, cell


def rnn(x, cont, w, b, u, v, c):
    hidden, outputs = 0, []
    for step, continues in zip(x, cont, strict=True):
        hidden = np.tanh(step @ w.T + b + (continues[:, None] * hidden * np.ones(5)) @ u.T)
        outputs.append(np.tanh(hidden @ v.T + c))
    return np.array(outputs)


def chosen(scores, labels):
    return np.take_along_axis(scores, labels.astype(int)[:, None], 1)[:, 0]


def contrastive(a, b, similar):
    distance = np.linalg.norm(a - b, axis=1)
    return np.where(similar, distance, np.maximum(4 - distance, 0)) ** 2 @ np.ones(len(a)) / (2 * len(a))


def accuracy(scores, labels, top_k):
    hits = (scores > chosen(scores, labels)[:, None]).sum(1) < top_k
    return hits.mean(), np.array([hits[labels == c].mean() if c in labels else 0 for c in range(scores.shape[1])])


X, Y, Z = (normal(2, 6, 5, 7, seed=seed) for seed in range(3))
WIDE, POSITIVE, TIED = X * 30, abs(X) + 0.1, X.round()
SCORES, OTHERS, LABELS = normal(6, 4), normal(6, 4, seed=1), np.array([0, 3, 1, 1, 0, 3])
PIXELS = np.arange(70).reshape(2, 5, 7) % 6
STEPS, CONT, HIDDEN = normal(3, 2, 4), np.array([[0, 1], [1, 0], [1, 1]]), normal(1, 2, 5)
CONV, LSTM = "convolution_param { num_output: 4 ", "recurrent_param { num_output: 5 "


def pooling(settings, x, *arguments):
    return Case("Pooling", f"pooling_param {{ {settings} }}", [x], lambda x: pooled(x, *arguments))


def softmax_loss(settings, divisor):
    def formula(x, labels):
        return -(np.log(chosen(softmax(x), labels)) * (labels != 2)).sum() / divisor

    return Case("SoftmaxWithLoss", f"loss_param {{ ignore_label: 2 {settings} }}", [X, PIXELS], formula)


# fmt: off
CASES = [
    Case("AbsVal", "", [X], abs),
    Case("BNLL", "", [WIDE], lambda x: np.logaddexp(0, x)),
    Case("Clip", "clip_param { min: -0.5 max: 1 }", [X], lambda x: x.clip(-0.5, 1)),
    Case("Dropout", "", [X], lambda x: x),
    Case("ELU", "elu_param { alpha: 0.5 }", [X], lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", [X], lambda x: 2 ** (0.5 * x + 1)),
    Case("Log", "log_param { base: 10 scale: 2 shift: 1 }", [POSITIVE], lambda x: np.log10(2 * x + 1)),
    Case("Power", "power_param { power: -1.3 scale: 2 shift: 1 }", [POSITIVE], lambda x: (2 * x + 1) ** -1.3),
    Case("Power", "power_param { power: 5 }", [X], lambda x: x**5),
    Case("Power", "power_param { power: 2 scale: 0 shift: 3 }", [X], lambda x: 0 * x + 9),
    Case("PReLU", "", [X], lambda x, a: np.where(x > 0, x, x * by_channel(a))),
    Case("PReLU", "prelu_param { channel_shared: true }", [X], lambda x, a: np.where(x > 0, x, x * a)),
    Case("ReLU", "relu_param { negative_slope: 0.25 }", [X], lambda x: np.where(x > 0, x, x / 4)),
    Case("Sigmoid", "", [WIDE], sigmoid),
    Case("Swish", "", [WIDE], lambda x: x * sigmoid(x)),
    Case("Swish", "swish_param { beta: 1.5 }", [X], lambda x: x * sigmoid(1.5 * x)),
    Case("TanH", "", [X], np.tanh),
    Case("Threshold", "threshold_param { threshold: 1 }", [TIED], lambda x: 1.0 * (x > 1)),

    Case("Bias", "bias_param { axis: 2 num_axes: -1 }", [X], np.add),
    Case("Bias", "bias_param { axis: 0 }", [X, normal(2, 6)], lambda x, b: x + b[..., None, None]),
    Case("Scale", "scale_param { bias_term: true }", [X], lambda x, a, b: x * by_channel(a) + by_channel(b)),
    Case("Scale", "", [X, normal()], np.multiply),
    Case("Eltwise", "eltwise_param { coeff: [1, -2, 0.5] }", [X, Y, Z], lambda x, y, z: x - 2 * y + z / 2),
    Case("Eltwise", "eltwise_param { operation: PROD }", [X, Y], np.multiply),
    Case("Eltwise", "eltwise_param { operation: MAX }", [X, Y, Z], lambda *terms: np.max(terms, 0)),
    Case("Embed", "embed_param { num_output: 3 input_dim: 6 }", [PIXELS], lambda i, w, b: w[i.astype(int)] + b),
    Case("InnerProduct", "inner_product_param { num_output: 3 }", [X], lambda x, w, b: x.reshape(2, -1) @ w.T + b),
    Case("InnerProduct", "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }", [X],
         np.matmul),
    Case("Parameter", "parameter_param { shape { dim: [2, 3] } }", [], lambda w: w),
    Case("Reduction", "", [X], np.sum),
    Case("Reduction", "reduction_param { operation: MEAN axis: 2 coeff: 3 }", [X], lambda x: 3 * x.mean((2, 3))),
    Case("Reduction", "reduction_param { operation: ASUM axis: -1 }", [X], lambda x: abs(x).sum(3)),
    Case("Reduction", "reduction_param { operation: SUMSQ axis: 1 }", [X], lambda x: (x * x).sum((1, 2, 3))),

    Case("Convolution", CONV + "kernel_h: 2 kernel_w: 3 stride: 2 pad: 1 group: 2 }", [X],
         lambda *arrays: convolve(*arrays, groups=2, stride=2, pad=1)),
    Case("Convolution", CONV + "kernel_size: 2 dilation: 2 }", [X, Y],
         lambda x, y, w, b: (convolve(x, w, b, dilation=2), convolve(y, w, b, dilation=2)), tops=2),
    Case("Convolution", CONV + "kernel_size: [2, 1, 3] pad: 1 }", [normal(2, 3, 4, 2, 5)],
         lambda *arrays: convolve(*arrays, pad=1)),
    Case("Convolution", CONV + "kernel_size: 3 axis: 2 }", [X],
         lambda x, w, b: convolve(x.reshape(12, 5, 7), w, b).reshape(2, 6, 4, 5)),
    Case("Deconvolution", CONV + "kernel_size: 4 stride: 2 pad: 1 group: 2 }", [X],
         lambda *arrays: deconvolve(*arrays, stride=2, pad=1)),
    Case("Deconvolution", CONV + "kernel_size: 2 stride: 3 dilation: 2 }", [X],
         lambda *arrays: deconvolve(*arrays, stride=3, pad=0, dilation=2)),
    Case("Im2col", "convolution_param { kernel_size: 3 stride: 2 pad: 1 }", [X],
         lambda x: np.stack([seen for _, seen in shifted(x, (3, 3), 2, 1)], 2).reshape(2, 54, 3, 4)),

    pooling("pool: MAX kernel_size: 2 stride: 2", X, largest, 2, 2),
    pooling("pool: MAX kernel_size: 2 stride: 2 pad: 1", X - 9, largest, 2, 2, 1),
    pooling("pool: MAX kernel_size: 2 stride: 2 round_mode: FLOOR", X, largest, 2, 2, 0, math.floor),
    pooling("pool: AVE kernel_size: 4 stride: 2 pad: 1", X, average, 4, 2, 1),
    pooling("pool: AVE kernel_size: 4 stride: 2 pad: 1 round_mode: FLOOR", X, average, 4, 2, 1, math.floor),
    pooling("pool: AVE kernel_size: 6 stride: 2", X, average, 6, 2),
    pooling("pool: STOCHASTIC kernel_size: 2 stride: 2", POSITIVE, lambda v, *_: v @ v / v.sum(), 2, 2),
    Case("Pooling", "pooling_param { pool: AVE global_pooling: true }", [X], lambda x: x.mean((2, 3), keepdims=True)),
    Case("Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", [TIED],
         lambda x: (pooled(x, largest, 3, 2, 1), pooled(x, lambda v, at, _: at[v.argmax()], 3, 2, 1)), tops=2),
    Case("SPP", "spp_param { pyramid_height: 2 }", [normal(2, 3, 6, 6)],
         lambda x: np.hstack([x.max((2, 3)), pooled(x, largest, 3, 3).reshape(2, -1)])),

    Case("BatchNorm", "batch_norm_param { eps: 0.1 }", [X],
         lambda x, mean, variance, weight: (x - by_channel(mean / weight)) / by_channel(variance / weight + 0.1)**0.5),
    Case("BatchNorm", "batch_norm_param { use_global_stats: false }", [X],
         lambda x, *_: (x - by_channel(x.mean((0, 2, 3)))) / by_channel(x.var((0, 2, 3)) + 1e-5) ** 0.5),
    Case("LRN", "lrn_param { alpha: 0.5 k: 2 }", [X], lrn),
    Case("LRN", "lrn_param { local_size: 3 beta: 0.6 k: 2 norm_region: WITHIN_CHANNEL }", [X],
         lambda x: x * (1 + pooled(x * x, average, 3, 1, 1)) ** -0.6),
    Case("MVN", "mvn_param { eps: 0.1 }", [X],
         lambda x: (x - x.mean((2, 3), keepdims=True)) / (x.std((2, 3), keepdims=True) + 0.1)),
    Case("MVN", "mvn_param { across_channels: true normalize_variance: false }", [X],
         lambda x: x - x.mean((1, 2, 3), keepdims=True)),
    Case("Softmax", "", [X + 100], softmax),
    Case("Softmax", "softmax_param { axis: -1 }", [X], lambda x: softmax(x, 3)),

    Case("Concat", "", [X, Y[:, :2], X], lambda *parts: np.concatenate(parts, 1)),
    Case("Concat", "concat_param { concat_dim: 0 }", [X, Y[:1]], lambda *parts: np.concatenate(parts)),
    Case("Crop", "crop_param { offset: [1, 2] }", [X, normal(1, 1, 3, 4)], lambda x, _: x[:, :, 1:4, 2:6]),
    Case("Flatten", "flatten_param { end_axis: -2 }", [X], lambda x: x.reshape(2, 30, 7)),
    Case("Reshape", "reshape_param { shape { dim: [0, -1, 1] } axis: 1 }", [X], lambda x: x.reshape(2, 6, 35, 1)),
    Case("Slice", "slice_param { axis: 3 slice_point: [1, 5] }", [X], lambda x: tuple(np.split(x, [1, 5], 3)), tops=3),
    Case("Slice", "", [X], lambda x: tuple(np.split(x, 2, 1)), tops=2),
    Case("Split", "", [X], lambda x: (x, x), tops=2),
    Case("Tile", "tile_param { axis: 2 tiles: 3 }", [X], lambda x: np.tile(x, (1, 1, 3, 1))),

    Case("ArgMax", "argmax_param { axis: 1 }", [TIED], lambda x: 5 - x[:, ::-1].argmax(1, keepdims=True)),
    Case("ArgMax", "argmax_param { top_k: 2 out_max_val: true }", [SCORES],
         lambda x: np.stack([np.argsort(-x), -np.sort(-x)], 1)[..., :2]),
    Case("BatchReindex", "", [X, [1, 1, 0]], lambda x, _: x[[1, 1, 0]]),
    Case("Filter", "", [SCORES, LABELS, LABELS], lambda x, y, keep: (x[keep != 0], y[keep != 0]), tops=2),
    Case("Filter", "", [SCORES, LABELS * 0], lambda x, keep: x[:0]),

    Case("Accuracy", "accuracy_param { top_k: 2 }", [SCORES, LABELS], lambda x, y: accuracy(x, y, 2), tops=2),
    Case("Accuracy", "accuracy_param { ignore_label: 2 }", [X, PIXELS], lambda x, y: (x.argmax(1) == y)[y != 2].mean()),
    Case("ContrastiveLoss", "contrastive_loss_param { margin: 4 }", [SCORES, OTHERS, LABELS % 2], contrastive),
    Case("EuclideanLoss", "", [X, Y], lambda x, y: ((x - y) ** 2).sum() / 4),
    Case("HingeLoss", "hinge_loss_param { norm: L2 }", [SCORES, LABELS],
         lambda x, _: ((1 + x * (1 - 2 * np.eye(4)[LABELS])).clip(0) ** 2).sum() / 6),
    Case("InfogainLoss", "", [SCORES, LABELS, normal(1, 1, 4, 4)],
         lambda x, _, gains: -(gains[0, 0, LABELS] * np.log(softmax(x))).sum() / 6),
    Case("MultinomialLogisticLoss", "", [softmax(SCORES), LABELS], lambda x, y: -np.log(chosen(x, y)).mean()),
    Case("SigmoidCrossEntropyLoss", "", [X, sigmoid(Y)],
         lambda x, y: -(y * np.log(sigmoid(x)) + (1 - y) * np.log(sigmoid(-x))).sum() / 2),
    softmax_loss("", np.count_nonzero(PIXELS != 2)),
    softmax_loss("normalization: FULL", 70),
    softmax_loss("normalize: false", 2),
    Case("SoftmaxWithLoss", "", [[[0, 200]], [0]], lambda x, y: 87.3365),

    Case("LSTM", LSTM + "expose_hidden: true }", [STEPS, CONT, HIDDEN, -HIDDEN], lstm, tops=3),
    Case("LSTM", LSTM + "}", [STEPS, CONT, normal(2, 3)],
         lambda x, cont, fixed, w, b, v, u: lstm(x, cont, np.zeros(5), 0, w, b, u, fixed @ v.T)[0]),
    Case("LSTMUnit", "", [HIDDEN, normal(1, 2, 20), CONT[:1]], lstm_step, tops=2),
    Case("RNN", LSTM + "}", [STEPS, CONT], rnn),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_formula(case, folder):
    bottoms = {f"x{index}": np.asarray(x, np.float32) for index, x in enumerate(case.bottoms)}
    tops = [f"y{index}" for index in range(case.tops)]
    declared = inputs(**{name: x.shape for name, x in bottoms.items()})
    files = model(folder, declared + layer(case.kind, " ".join(bottoms), " ".join(tops), case.settings))
    expected = case.formula(*(x.astype(float) for x in (*bottoms.values(), *files.weights.get("y0", []))))
    expected = dict(zip(tops, expected if case.tops > 1 else [expected], strict=True))
    assert_close(files.compile()(**bottoms), expected, 1e-5)
    assert_close(files.expected(bottoms), expected, 1e-5)


def test_every_computing_layer_has_a_formula():
    computing = {name for name, kind in LAYER_TYPES.items() if 0 not in kind.bottoms and kind.tops != range(1)}
    elsewhere = "".join(Path(__file__).with_name(f"test_{name}.py").read_text() for name in ("forks", "detection"))
    assert all(f'"{name}"' in elsewhere for name in computing - {case.kind for case in CASES})
