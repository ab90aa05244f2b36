"""Exported models, run by onnxruntime and by OpenCV, against the float64 evaluator."""

import itertools
import os
import runpy
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from random_nets import other_shapes, random_net

import demitasse
from demitasse.commands.main import main
from demitasse.export import to_onnx
from demitasse.export.onnx import rules
from demitasse.ir import ops
from helpers import (
    ROOT,
    SMALL_NET,
    assert_close,
    conv,
    fully_connected,
    inputs,
    layer,
    lowered,
    model,
    normal,
    pool,
    refused,
)

onnxruntime = pytest.importorskip("onnxruntime")

FORMULAS = runpy.run_path(str(ROOT / "tests/compiler/layers/test_formulas.py"))["CASES"]
SEEDS = range(*map(int, os.environ.get("RANDOM_NETS", "0:40").split(":")))


class Exported:
    def __init__(self, folder, text, seed=0, **options):
        self.files = model(folder, text, seed)
        to_onnx(self.files.compile(**options), "net.onnx", check=False)
        self.graph = onnx.load("net.onnx").graph
        onnx.checker.check_model("net.onnx", full_check=True)
        self.operators = [node.op_type for node in self.graph.node]
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession("net.onnx", settings)
        self.shapes = {given.name: given.shape for given in self.session.get_inputs()}

    def __call__(self, **arrays):
        feed = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
        return dict(zip((output.name for output in self.graph.output), self.session.run(None, feed), strict=True))

    def check(self, **arrays):
        arrays = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
        assert_close(self(**arrays), self.files.expected(arrays))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", FORMULAS, ids=lambda case: case.kind)
def test_every_layer(case, dynamic, folder):
    bottoms = {f"x{index}": np.asarray(x, np.float32) for index, x in enumerate(case.bottoms)}
    tops = " ".join(f"y{index}" for index in range(case.tops))
    declared = inputs(**{name: x.shape for name, x in bottoms.items()})
    text = declared + layer(case.kind, " ".join(bottoms), tops, case.settings)
    Exported(folder, text, dynamic=dynamic).check(**bottoms)


def has_oversized_kernel(files, shape):
    """Caffe lets a strided kernel pass its padded input, which a model for free sizes refuses."""
    convolutions = [v.op for v in lowered(files.prototxt, {"data": shape})[0].graph if isinstance(v.op, ops.Conv)]
    return any(window.after != window.before for op in convolutions for window in op.windows)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_net(seed, folder):
    text, shape = random_net(seed, folder)
    print(text)
    exported = Exported(folder, text, seed, dynamic=seed % 2 == 0)
    exported.check(data=normal(*shape))
    for other in other_shapes(seed, shape)[: 1 if seed % 2 or has_oversized_kernel(exported.files, shape) else None]:
        try:
            expected = exported.files.expected({"data": normal(*other)})
        except demitasse.Error:
            continue
        if not has_oversized_kernel(exported.files, other):
            assert_close(exported(data=normal(*other)), expected)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_pooling_edges(method, dynamic, folder):
    windows = [(k, s, p) for k, s, p in itertools.product((1, 2, 3, 5), (1, 2, 3), (0, 1, 2)) if p < k]
    windows = [(k, s, p) for k, s, p in windows if method == "MAX" or k >= s]  # an empty mean is 0 / 0
    text = "".join(
        pool("x", f"y{k}{s}{p}", f"pool: {method} kernel_size: {k} stride: {s} pad: {p}") for k, s, p in windows
    )
    exported = Exported(folder, inputs(x=(1, 2, 6, 7)) + text, dynamic=dynamic)
    for extents in [(6, 7), (8, 5), (9, 10)][: 3 if dynamic else 1]:
        x = normal(3, 2, *extents) - 2  # so that a padding of zeros would win
        actual = exported(x=x)
        for name, wanted in exported.files.expected({"x": x}).items():
            np.testing.assert_allclose(actual[name], wanted, 1e-5, 1e-6, err_msg=name)


def in_place(kind, blob, settings=""):
    return layer(kind, blob, blob, settings, name=f"{blob}/{kind}")


def normalized(blob):
    return in_place("BatchNorm", blob) + in_place("Scale", blob, "scale_param { bias_term: true }")


WHOLE = (
    inputs(data=(1, 3, 12, 12))
    + conv("data", "a", 8, "kernel_size: 3 bias_term: false")
    + normalized("a")
    + in_place("ReLU", "a")
    + layer("LRN", "a", "b", "lrn_param { local_size: 3 alpha: 0.5 }")
    + pool("b", "c", "pool: MAX kernel_size: 3 stride: 2")
    + normalized("c")
    + in_place("PReLU", "c")
    + conv("c", "d", 4, "kernel_size: 4 stride: 2 pad: 1", "Deconvolution")
    + in_place("ReLU", "d", "relu_param { negative_slope: 0.1 }")
    + pool("d", "e", "pool: AVE kernel_size: 3 stride: 2")
    + in_place("ELU", "e")
    + layer("Upsample", "e", "f", "upsample_param { scale: 2 }")
    + layer("Interp", "f", "g", "interp_param { height: 7 width: 13 }")
    + in_place("ReLU6", "g")
    + pool("g", "h", "pool: AVE global_pooling: true")
    + fully_connected("h", "i", 5)
    + in_place("Dropout", "i")
    + layer("Softmax", "i", "prob")
)


def test_operators_stay_whole(folder):
    exported = Exported(folder, WHOLE)
    assert [name for name in exported.operators if name not in ("Shape", "Gather", "Concat")] == [
        *("Conv", "Relu", "LRN", "MaxPool", "BatchNormalization", "PRelu", "ConvTranspose", "LeakyRelu"),
        *("AveragePool", "Elu", "Resize", "Resize", "Clip", "GlobalAveragePool", "Reshape", "Gemm", "Softmax"),
    ]
    assert exported.shapes == {"data": ["batch", 3, 12, 12]}
    exported.check(data=normal(3, 3, 12, 12))


def test_opencv_reads_the_model(folder):
    exported, x = Exported(folder, WHOLE), normal(2, 3, 12, 12)
    net = cv2.dnn.readNetFromONNX("net.onnx")
    net.setInput(x)
    assert_close(net.forward(), exported.files.expected({"data": x})["prob"])


def test_axes_are_free_only_where_the_net_allows(folder):
    classifier = inputs(x=(2, 3, 4, 4)) + fully_connected("x", "y", 2)
    assert Exported(folder, classifier, dynamic=True).shapes == {"x": ["batch", 3, 4, 4]}
    fixed = inputs(x=(2, 3)) + layer("Reshape", settings="reshape_param { shape { dim: [3, 2] } }")
    assert Exported(folder, fixed).shapes == {"x": [2, 3]}
    alike = inputs(a=(1, 2, 4, 4), b=(1, 2, 4, 4)) + layer("Eltwise", "a b")
    exported = Exported(folder, alike, dynamic=True)
    assert exported.shapes["a"] == exported.shapes["b"] == ["batch", 2, "height", "width"]
    recurrent = inputs(x=(4, 2, 3), cont=(4, 2)) + layer("LSTM", "x cont", "y", "recurrent_param { num_output: 5 }")
    assert Exported(folder, recurrent).shapes == {"x": [4, "batch", 3], "cont": [4, "batch"]}


def test_sizes_that_the_net_refuses_fail(folder):
    halved = pool("x", "half", "kernel_size: 2 stride: 2") + layer(
        "Upsample", "half", "up", "upsample_param { scale: 2 }"
    )
    exported = Exported(folder, inputs(x=(1, 2, 4, 4)) + halved + layer("Eltwise", "x up"), dynamic=True)
    exported.check(x=normal(1, 2, 6, 8))
    with pytest.raises(Exception, match="broadcast"):
        exported(x=normal(1, 2, 5, 5))


def ssd(settings, sets=1):
    def head(top, outputs):
        moved = layer("Permute", f"{top}0", f"{top}1", "permute_param { order: [0, 2, 3, 1] }")
        return conv("x", f"{top}0", outputs) + moved + layer("Flatten", f"{top}1", top)

    priors = "prior_box_param { min_size: 3 aspect_ratio: 2 flip: false variance: [0.1, 0.1, 0.2, 0.2] }"
    return (
        inputs(x=(1, 3, 6, 5))
        + head("loc", 8 * sets)
        + head("conf", 8)
        + layer("PriorBox", "x x", "priors", priors)
        + layer("DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ num_classes: 4 {settings} }}")
    )


@pytest.mark.parametrize(
    "settings",
    [
        "code_type: CENTER_SIZE confidence_threshold: 0.3 keep_top_k: 25 nms_param { nms_threshold: 0.45 top_k: 20 }",
        "background_label_id: -1 clip: true variance_encoded_in_target: true",
        "code_type: CORNER_SIZE share_location: false background_label_id: 2 keep_top_k: 9",
        "confidence_threshold: 50 keep_top_k: 5",
    ],
)
def test_detections(settings, folder):
    exported = Exported(folder, ssd(settings, 4 if "share_location" in settings else 1), dynamic=True)
    for shape in ((1, 3, 6, 5), (3, 3, 4, 9), (2, 3, 1, 2)):
        exported.check(x=normal(*shape))


REGIONS = [[0, 0, 0, 15, 11], [1, 3, 2, 8, 9], [1, -9, -9, 4, 30], [0, 40, 40, 50, 50], [0, 6, 6, 2, 2]]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 4 spatial_scale: 0.5 }"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 0.5 }"),
    ],
)
def test_regions(kind, settings, folder):
    exported = Exported(folder, inputs(x=(1, 8, 6, 8), rois=(1, 5)) + layer(kind, "x rois", "y", settings))
    exported.check(x=normal(2, 8, 6, 8), rois=REGIONS)


def test_proposals(folder):
    text = inputs(scores=(1, 18, 4, 5), offsets=(1, 36, 4, 5), info=(1, 3))
    text += layer("Proposal", "scores offsets info", "y", "proposal_param { scale: [1, 2, 3] post_nms_topn: 20 }")
    Exported(folder, text).check(scores=normal(1, 18, 4, 5), offsets=normal(1, 36, 4, 5) / 4, info=[[64, 80, 1]])


def test_unpooling(folder):
    text = layer("Pooling", "x", "best mask", "pooling_param { kernel_size: 2 stride: 2 }") + layer(
        "Upsample", "best mask"
    )
    Exported(folder, inputs(x=(1, 2, 4, 6)) + text).check(x=normal(3, 2, 4, 6))


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_convolving_a_matrix(kind, folder):
    Exported(folder, inputs(x=(2, 6)) + conv("x", "y", 4, "kernel_size: 1 group: 2", kind)).check(x=normal(3, 6))


@pytest.mark.parametrize("threshold", [0.5, 2])
def test_the_check_takes_a_vector_whose_length_the_data_decides(threshold, folder):
    chosen = layer("Threshold", "x", "chosen", f"threshold_param {{ threshold: {threshold} }}")
    assert to_onnx(model(folder, inputs(x=(2,)) + chosen + layer("Filter", "x chosen")).compile(), "net.onnx") == 0


def test_outputs_that_are_inputs_constants_or_each_other(folder):
    text = inputs(x=(2, 3), z=(2, 3)) + in_place("ReLU", "x") + layer("Split", "z", "a b")
    exported = Exported(folder, text + layer("Parameter", "", "p", "parameter_param { shape { dim: 2 } }"))
    x, z = normal(2, 3), normal(2, 3, seed=1)
    assert_close(exported(x=x, z=z), {"x_out": x.clip(0), "a": z, "b": z, "p": exported.files.weights["p"][0]})


def test_the_command_checks_what_it_writes(folder, capsys):
    model(folder, ssd("confidence_threshold: 0.1 keep_top_k: 10"))
    assert main(["export", "net.prototxt", "--weights", "net.caffemodel", "--format", "onnx"]) == 0
    assert capsys.readouterr().out.startswith("net.onnx: 0.0 MB; onnxruntime agrees with the compiled net to ")
    assert main(["export", "net.prototxt", "-w", "net.caffemodel", "--format", "onnx", "--no-check", "-o", "b"]) == 0
    assert capsys.readouterr().out == "b: 0.0 MB; not checked\n"
    assert Path("b").read_bytes() == Path("net.onnx").read_bytes()


def test_a_wrong_model_is_not_written(folder, monkeypatch):
    net = model(folder, SMALL_NET).compile()
    assert to_onnx(net, "net.onnx") < 1e-5
    before = Path("net.onnx").read_bytes()
    monkeypatch.setitem(rules.RULES, ops.Softmax, lambda b, op, x: b.Softmax(x, axis=2))
    with refused('output "prob" differs', "nothing was written"):
        to_onnx(net, "net.onnx")
    assert Path("net.onnx").read_bytes() == before
    assert sorted(os.listdir()) == ["net.caffemodel", "net.onnx", "net.prototxt"]


def test_refusals(folder):
    net = model(folder, SMALL_NET).compile()
    for source in ("net.prototxt", "./net.caffemodel"):
        with refused("this is also an input"):
            to_onnx(net, source)
    with refused("--weights"):
        to_onnx(demitasse.compile("net.prototxt"), "net.onnx")
    net.save("net.plan")
    with refused("compiled from a prototxt"):
        to_onnx(demitasse.load("net.plan"), "net.onnx")
    with refused('layer "y" (Dropout)', "random numbers"):
        to_onnx(model(folder, inputs(x=(2, 3)) + layer("Dropout")).compile(phase="train"), "net.onnx")
    with refused('layer "y" (DetectionOutput)', "eta"):
        to_onnx(model(folder, ssd("nms_param { nms_threshold: 0.8 eta: 0.9 }")).compile(), "net.onnx")
    assert not Path("net.onnx").exists()
