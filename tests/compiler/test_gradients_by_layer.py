"""Gradients against finite differences of the float64 evaluator's forward pass."""

import numpy as np
import pytest

from demitasse import caffe
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.ir import ops
from demitasse.ir.evaluate import evaluate
from helpers import assert_close, conv, fully_connected, inputs, layer, lowered, model, normal, pool, write

STOCK = """AbsVal Accuracy ArgMax BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss Convolution Crop Data
Deconvolution Dropout DummyData ELU Eltwise Embed EuclideanLoss Exp Filter Flatten HDF5Data HDF5Output HingeLoss Im2col
ImageData InfogainLoss InnerProduct Input LRN LSTM LSTMUnit Log MVN MemoryData MultinomialLogisticLoss PReLU Parameter
Pooling Power Python RNN ReLU Reduction Reshape SPP Scale Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax
SoftmaxWithLoss Split Swish TanH Threshold Tile WindowData"""
NO_GRADIENT = {"Accuracy", "ArgMax", "Threshold"}

# Blobs whose names are in capitals take no gradient.
BLOBS = {
    "x": normal(2, 4, 5, 5),
    "z": normal(2, 4, 5, 5, seed=1),
    "positive": abs(normal(2, 4, 5, 5)) + 0.5,
    "channels": normal(4),
    "a": normal(4, 3),
    "b": normal(4, 3, seed=1),
    "p": abs(normal(4, 3)) / 3 + 0.1,
    "steps": normal(3, 2, 4),
    "static": normal(2, 3),
    "cell": normal(1, 2, 3),
    "gates": normal(1, 2, 12),
    "SMALL": normal(2, 4, 3, 2),
    "LABEL": np.float32([2, 0, 1, 2]),
    "FLAG": np.float32([1, 0, 0, 1]),
    "TARGET": np.float32(normal(4, 3) > 0),
    "GAINS": abs(normal(1, 1, 3, 3)),
    "CONT": np.float32([[0, 0], [1, 1], [1, 0]]),
    "CONT1": np.float32([[1, 0]]),
}
CASES = [
    ("AbsVal", "x", ""),
    ("BNLL", "x", ""),
    ("BatchNorm", "x", "batch_norm_param { use_global_stats: false }"),
    ("BatchNorm", "x", "batch_norm_param { use_global_stats: true }"),
    ("BatchReindex", "a LABEL", ""),
    ("Bias", "x", ""),
    ("Bias", "x channels", ""),
    ("Clip", "x", "clip_param { min: -0.5 max: 0.7 }"),
    ("Concat", "x z", ""),
    ("ContrastiveLoss", "a b FLAG", "contrastive_loss_param { margin: 4 }"),
    ("Convolution", "x", "convolution_param { num_output: 6 kernel_size: 3 pad: 1 stride: 2 group: 2 }"),
    ("Convolution", "x", "convolution_param { num_output: 3 kernel_size: 2 dilation: 2 }"),
    ("Crop", "x SMALL", "crop_param { offset: 1 }"),
    ("Deconvolution", "x", "convolution_param { num_output: 2 kernel_size: 3 pad: 1 stride: 2 group: 2 }"),
    ("Dropout", "x", "phase: TRAIN dropout_param { dropout_ratio: 0.3 }"),
    ("ELU", "x", "elu_param { alpha: 0.7 }"),
    ("Eltwise", "x z", "eltwise_param { coeff: [2, -1] }"),
    ("Eltwise", "x z positive", "eltwise_param { operation: PROD }"),
    ("Eltwise", "x z", "eltwise_param { operation: MAX }"),
    ("Embed", "LABEL", "embed_param { input_dim: 4 num_output: 3 }"),
    ("EuclideanLoss", "a b", ""),
    ("Exp", "x", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    ("Filter", "a FLAG", ""),
    ("Flatten", "x", ""),
    ("HingeLoss", "a LABEL", ""),
    ("HingeLoss", "a LABEL", "hinge_loss_param { norm: L2 }"),
    ("Im2col", "x", "convolution_param { kernel_size: 3 stride: 2 pad: 1 }"),
    ("InfogainLoss", "a LABEL GAINS", ""),
    ("InnerProduct", "x", "inner_product_param { num_output: 3 }"),
    ("InnerProduct", "x", "inner_product_param { num_output: 3 axis: 2 transpose: true }"),
    ("LRN", "x", "lrn_param { local_size: 3 k: 2 }"),
    ("LRN", "x", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    ("LSTM", "steps CONT static", "recurrent_param { num_output: 3 }"),
    ("LSTMUnit", "cell gates CONT1", ""),
    ("Log", "positive", "log_param { base: 2 scale: 2 shift: 1 }"),
    ("MVN", "x", ""),
    ("MVN", "x", "mvn_param { normalize_variance: false across_channels: true }"),
    ("MultinomialLogisticLoss", "p LABEL", ""),
    ("PReLU", "x", ""),
    ("Parameter", "", "parameter_param { shape { dim: [2, 3] } }"),
    ("Pooling", "x", "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 }"),
    ("Pooling", "x", "pooling_param { pool: AVE kernel_size: 2 stride: 2 pad: 1 }"),
    ("Power", "positive", "power_param { power: 1.5 scale: 2 shift: 0.5 }"),
    ("RNN", "steps CONT", "recurrent_param { num_output: 3 }"),
    ("ReLU", "x", "relu_param { negative_slope: 0.1 }"),
    ("Reduction", "x", "reduction_param { operation: SUMSQ axis: 2 coeff: 0.5 }"),
    ("Reduction", "x", "reduction_param { operation: ASUM axis: 1 }"),
    ("Reshape", "x", "reshape_param { shape { dim: [0, -1, 2] } }"),
    ("SPP", "x", "spp_param { pyramid_height: 2 }"),
    ("Scale", "x", "scale_param { bias_term: true }"),
    ("Scale", "x channels", ""),
    ("Sigmoid", "x", ""),
    ("SigmoidCrossEntropyLoss", "a TARGET", ""),
    ("Silence", "x", ""),
    ("Slice", "x", "slice_param { slice_point: 1 }"),
    ("Softmax", "x", ""),
    ("SoftmaxWithLoss", "a LABEL", "loss_param { ignore_label: 0 }"),
    ("Split", "x", ""),
    ("Swish", "x", "swish_param { beta: 1.5 }"),
    ("TanH", "x", ""),
    ("Tile", "x", "tile_param { tiles: 2 }"),
]
TOPS = {"LSTMUnit": 2, "Slice": 2, "Split": 2, "Silence": 0}


def assert_gradients(files, net, arrays, seeds, found):
    """`found` has the gradients of the sum of the outputs times `seeds`, by input name or (layer, blob index)."""
    program, parameters = lowered(files.prototxt, outputs=list(seeds))
    keys = {(slots.layer, index): key for slots in parameters.slots for index, key in enumerate(slots.keys)}
    point = {value.op.name: np.zeros(value.shape) for value in program.graph if isinstance(value.op, ops.State)}
    point |= {"seed": net._store.arrays["seed"]} | arrays
    point |= {key: files.weights[name][index] for (name, index), key in keys.items()}

    def total(name, change):
        results = evaluate(program.graph, point | {name: point[name] + change})
        return sum(np.sum(results[top] * seed) for top, seed in seeds.items())

    for name, gradient in found.items():
        for seed in range(2):
            direction = np.random.default_rng(seed).standard_normal(gradient.shape)
            key = keys.get(name, name)
            slope = (total(key, 1e-7 * direction) - total(key, -1e-7 * direction)) / 2e-7
            assert abs(np.sum(gradient * direction) - slope) <= 1e-4 * np.linalg.norm(gradient) + 1e-6, name


def test_every_stock_type_with_a_gradient_has_a_case():
    compiled = {name for name in STOCK.split() if not LAYER_TYPES[name].on_host}
    assert compiled - NO_GRADIENT == {kind for kind, _, _ in CASES}


@pytest.mark.parametrize(("kind", "bottoms", "settings"), CASES)
def test_one_layer(folder, kind, bottoms, settings):
    arrays = {name: BLOBS[name] for name in bottoms.split()}
    tops = [f"y{index}" for index in range(TOPS.get(kind, 1))]
    text = inputs(**{name: array.shape for name, array in arrays.items()})
    files = model(folder, "force_backward: true\n" + text + layer(kind, bottoms, " ".join(tops), settings, "it"))
    net = caffe.Net(files.prototxt, caffe.TEST, weights=files.caffemodel if files.weights else None)
    seeds = {name: normal(*top.shape, seed=5 + i) for i, (name, top) in enumerate(net.forward(**arrays).items())}
    for name, seed in seeds.items():
        net.blobs[name].diff[...] = seed
    net.backward()
    found = {name: net.blobs[name].diff for name in arrays if name.islower()}
    if kind != "BatchNorm":  # whose blobs are statistics
        found |= {("it", index): blob.diff for index, blob in enumerate(net.params.get("it", []))}
    assert all(gradient.any() == (kind != "Silence") for gradient in found.values())
    assert_gradients(files, net, arrays, seeds, found)


# Whole nets, on both programs

ARRAYS = {"x": BLOBS["x"], "label": np.float32([2, 0])}
HEAD = inputs(x=(2, 4, 5, 5), label=(2,))
TAIL = fully_connected("h", "score", 3) + layer("SoftmaxWithLoss", "score label", "loss")


def in_place(kind, settings=""):
    return layer(kind, "h", "h", settings, name=kind)


def with_settings(text, settings):
    return text.replace("type:", f"{settings} type:")


def gradients(folder, text, fused):
    """With a rate of 1 and nothing else, a solver's update is the gradient."""
    files = model(folder, text)
    solver = caffe.SGDSolver(write("solver.prototxt", 'net: "net.prototxt" base_lr: 1 lr_policy: "fixed"'))
    net = solver.net
    net.copy_from(files.caffemodel)
    if fused:
        solver.step(**ARRAYS)
    else:
        net.forward(**ARRAYS)
        net.backward()
    return files, net, {(name, i): blob.diff for name, blobs in net.params.items() for i, blob in enumerate(blobs)}


NETS = {
    "overwritten tops": conv("x", "h", 4)
    + in_place("Sigmoid")
    + in_place("Power", "power_param { scale: 2 shift: -1 }")
    + in_place("TanH")
    + in_place("Exp"),
    "overwritten bottoms": conv("x", "h", 4, "kernel_size: 3 bias_term: false")
    + in_place("BatchNorm", "phase: TRAIN")
    + in_place("Scale", "scale_param { bias_term: true }")
    + in_place("PReLU")
    + in_place("Dropout", "phase: TRAIN"),
    "branches and loss weights": conv("x", "a", 4)
    + layer("TanH", "a", "b", "loss_weight: 0.25")
    + layer("Eltwise", "a b", "c")
    + pool("c", "h", "pool: MAX kernel_size: 2 stride: 2"),
    "time steps": layer("Reshape", "x", "a", "reshape_param { shape { dim: [5, 2, 20] } }")
    + layer("Reduction", "a", "sums", "reduction_param { axis: 2 }")
    + layer("Threshold", "sums", "c", "threshold_param { threshold: -3 }")
    + layer("LSTM", "a c", "b", "recurrent_param { num_output: 12 }")
    + layer("Reshape", "b", "h", "reshape_param { shape { dim: [2, -1] } }"),
    "shared": with_settings(conv("x", "a", 4), 'param { name: "w" }')
    + layer("TanH", "a", "b")
    + with_settings(conv("b", "h", 4), 'param { name: "w" }'),
}


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", NETS)
def test_whole_nets(folder, name, fused):
    files, net, found = gradients(folder, HEAD + NETS[name] + TAIL, fused)
    found = {key: gradient for key, gradient in found.items() if key[0] != "BatchNorm"}
    assert_gradients(files, net, ARRAYS, {"loss": 1} | ({"b": 0.25} if "loss" in name else {}), found)


@pytest.mark.parametrize("fused", [True, False])
def test_a_frozen_layer_passes_gradients_on_and_keeps_its_weights(folder, fused):
    frozen = with_settings(conv("a", "h", 4), "param { lr_mult: 0 } param { lr_mult: 0 }")
    files, net, found = gradients(folder, HEAD + conv("x", "a", 4) + frozen + TAIL, fused)
    assert not found.pop(("h", 0)).any() and not found.pop(("h", 1)).any()
    assert_close(net.params["h"][0].data, files.weights["h"][0], 0)
    assert_gradients(files, net, ARRAYS, {"loss": 1}, found)


@pytest.mark.parametrize("fused", [True, False])
def test_propagate_down_cuts_off_one_branch(folder, fused):
    joined = layer("Eltwise", "a b", "h", "propagate_down: [true, false]")
    files, net, found = gradients(folder, HEAD + conv("x", "a", 4) + conv("x", "b", 4) + joined + TAIL, fused)
    assert not found.pop(("b", 0)).any() and not found.pop(("b", 1)).any()
    assert not net.blobs["x"].diff.any()
    assert_gradients(files, net, ARRAYS, {"loss": 1}, found)


def test_parameter_diffs_add_up_until_they_are_cleared(folder):
    _, net, found = gradients(folder, HEAD + conv("x", "h", 4) + TAIL, fused=False)
    once = found["h", 0].copy()
    net.backward()
    assert_close(net.params["h"][0].diff, 2 * once)
    net.clear_param_diffs()
    assert not net.params["h"][0].diff.any()
