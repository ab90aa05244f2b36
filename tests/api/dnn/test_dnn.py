"""demitasse.dnn against the evaluator, and against OpenCV 4.14's conventions, beside whichever OpenCV is installed."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from demitasse import dnn
from demitasse.export import to_onnx
from helpers import SMALL_NET, assert_close, caffemodel, conv, inputs, layer, model, normal, python, refused, write

X = normal(2, 3, 8, 8)


@pytest.fixture
def files(folder):
    return model(folder, SMALL_NET)


@pytest.fixture
def net(files):
    return dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")


def run(net, x, *names):
    net.setInput(x)
    return net.forward(*names)


def from_text(text):
    return dnn.readNetFromCaffe(text.encode())


def test_any_size_runs_and_results_are_the_callers(files, net):
    arrays = [X, normal(1, 3, 8, 8), normal(1, 3, 13, 9), X * 2]
    for x, result in zip(arrays, [run(net, x) for x in arrays], strict=True):
        assert_close(result, files.expected({"data": x})["prob"])


def test_the_input_is_copied_and_kept(files, net):
    x = X.copy()
    for _ in range(2):
        net.setInput(x)
    x[...] = 0
    for _ in range(2):
        assert_close(net.forward(), files.expected({"data": X})["prob"])


def test_mean_and_scale(net):
    pixels = (X * 20 + 100).astype(np.uint8)
    net.setInput(pixels, "data", scalefactor=0.1, mean=(90, 100, 110))
    actual = net.forward()
    assert_close(actual, run(net, (pixels - np.reshape([90, 100, 110], (3, 1, 1))) * 0.1))


def test_forward_takes_layer_names(files, net):
    expected = files.expected({"data": X}, ["conv", "pool"])
    before, after, pooled, again = run(net, X, ["conv", "relu", "pool", "pool"])
    assert before.min() < 0  # although the ReLU works in place
    assert_close({"conv": before.clip(0), "pool": pooled}, expected)
    assert_close(after, expected["conv"])
    assert not np.shares_memory(pooled, again)


def test_shapes_and_tops(folder):
    net = from_text(
        inputs(x=(1, 4))
        + layer("Slice", "x", "a b", "slice_param { slice_point: 1 }", name="cut")
        + layer("Reshape", "b", "flat", "reshape_param { shape { dim: -1 } }")
        + layer("Silence", "flat", "")
    )
    x = np.float32([[1, 2, 3, 4]])
    assert run(net, x).tolist() == [[2], [3], [4]]
    assert net.forward("cut").tolist() == [[1]]
    assert [top.tolist() for top in net.forwardAndRetrieve(["cut"])[0]] == [[[1]], [[2, 3, 4]]]
    with refused('there is no layer "b"; that is a top of layer "cut"'):
        net.forward("b")


def test_layer_queries(files, net):
    assert net.getLayerNames() == ("conv", "relu", "pool", "score", "prob")
    assert [net.getLayerId(name) for name in ("conv", "prob", "data", "_input")] == [1, 5, -1, 0]
    assert (net.getUnconnectedOutLayers().tolist(), net.getUnconnectedOutLayersNames()) == ([5], ("prob",))
    assert net.getLayerTypes() == ("Convolution", "Pooling", "ReLU", "Softmax", "__NetInputLayer__")
    assert (net.getLayersCount("Convolution"), net.empty(), net.getLayer(np.int32(3)).type) == (2, False, "Pooling")
    assert [blob.shape for blob in net.getLayer("conv").blobs] == [(4, 3, 3, 3), (4, 1)]
    assert_close(net.getParam("score"), files.weights["score"][0])
    ids, bottoms, tops = net.getLayersShapes([1, 3, 10, 10])
    assert (ids.tolist(), bottoms[3][0].tolist(), tops[3][0].tolist()) == ([*range(6)], [1, 4, 8, 8], [1, 4, 4, 4])
    assert net.getPerfProfile()[0] == 0
    run(net, X)
    ticks, timings = net.getPerfProfile()
    assert (timings.shape, timings.sum()) == ((5,), ticks)


def test_a_convolution_has_its_tops_name_and_answers_to_its_own(folder):
    settings = "convolution_param { num_output: 1 kernel_size: 1 }"
    net = from_text(inputs(x=X.shape) + layer("Convolution", "x", "top", settings, name="own"))
    assert (net.getLayerNames(), net.getLayerId("top"), net.getLayerId("own")) == (("top",), 1, 1)


def test_namesakes_are_numbered_and_keep_their_own_weights(folder):
    scale = "scale_param { filler { value: 0 } }"
    write(
        "net.prototxt", inputs(x=(1, 2)) + layer("Scale", "x", "a", scale, "s") + layer("Scale", "a", "b", scale, "s")
    )
    net = dnn.readNetFromCaffe("net.prototxt", caffemodel({"s": [[2, 3]]}) + caffemodel({"s": [[5, 7]]}))
    assert net.getLayerNames() == ("s", "s_1")
    assert [top.tolist() for top in run(net, np.ones((1, 2)), ["s", "s_1"])] == [[[2, 3]], [[10, 21]]]


def test_blobs_set_as_in_the_colorization_sample(folder):
    net = from_text(inputs(x=(1, 3, 2, 2)) + layer("Scale", "x", "sharp") + conv("sharp", "ab", 2))
    x, centres = normal(1, 3, 2, 2), normal(2, 3, 1, 1)
    with refused('no weights for layer "sharp", "ab"'):
        run(net, x)
    net.getLayer(net.getLayerId("ab")).blobs = [centres]
    for shape, factor in (((1, 3), 2.606), ((1, 3, 1, 1), -1)):
        net.getLayer(net.getLayerId("sharp")).blobs = [np.full(shape, factor)]
        assert_close(run(net, x), np.einsum("nchw,oc->nohw", x * factor, centres[..., 0, 0]))
    net.setParam("ab", 0, np.zeros((3, 2)))
    with refused('layer "ab"', "3x2", "2x3x1x1"):
        net.forward()


def test_every_way_to_read(files):
    text, weights = (Path(path).read_bytes() for path in ("net.prototxt", "net.caffemodel"))
    buffers = np.frombuffer(text, np.uint8), bytearray(weights)
    for net in (
        dnn.readNetFromCaffe(files.prototxt, caffeModel=files.caffemodel),
        dnn.readNetFromCaffe(*buffers),
        dnn.readNetFromCaffe(bufferProto=text, bufferModel=weights),
        dnn.readNet("net.caffemodel", "net.prototxt"),
        dnn.readNet("net.prototxt", "net.caffemodel"),
        dnn.readNet(str(write("weights", weights)), str(write("text", text)), "Caffe"),
        dnn.readNet("caffe", weights, text),
    ):
        assert_close(run(net, X), files.expected({"data": X})["prob"])


def test_refusals(files, net):
    with refused('input "data" has no value'):
        net.forward()
    with refused('did you mean "data"'):
        net.setInput(X, "date")
    with refused('input "data" has shape 1x8x8x3 where the net has 2x3x8x8'):
        run(net, normal(1, 8, 8, 3))
    assert_close(run(net, X), files.expected({"data": X})["prob"])
    with refused("<prototxt buffer>:2", 'no field "slant"'):
        from_text(inputs(x=(1, 2)) + layer("ReLU", settings="relu_param { slant: 1 }"))
    with refused('layer "y" (Mystery)', "unknown layer type", "registerLayer"):
        run(from_text(inputs(x=(1, 2)) + layer("Mystery")), X)
    with refused("a path or a buffer"):
        dnn.readNetFromCaffe(3)


def test_detections_have_opencvs_shape(folder):
    settings = "detection_output_param { num_classes: 2 keep_top_k: 3 confidence_threshold: 0.5 }"
    text = inputs(loc=(1, 8), conf=(1, 4), priors=(1, 2, 8)) + layer(
        "DetectionOutput", "loc conf priors", "y", settings
    )
    net, boxes = from_text(text), [[0, 0, 0.25, 0.25], [0.5, 0.5, 1, 1]]
    net.setInput(np.zeros((2, 8)), "loc")
    net.setInput([[np.ravel(boxes), np.ones(8)]], "priors")
    net.setInput([[0, 0, 0, 0.75], [0, 1, 0, 0]], "conf")
    assert net.forward().tolist() == [[[[0, 1, 0.75, *boxes[1]], [1, 1, 1, *boxes[0]], *[[0] * 7] * 4]]]
    net.setInput(np.zeros((2, 4)), "conf")
    assert net.forward().tolist() == [[[[0] * 7] * 6]]


class CentralCrop:
    def __init__(self, params, blobs):
        CentralCrop.params = params

    def getMemoryShapes(self, inputs):
        (n, c, *extents), wanted = inputs[0], inputs[1][2:]
        self.window = [
            slice((has - needs) // 2, (has + needs) // 2) for has, needs in zip(extents, wanted, strict=True)
        ]
        return [[n, c, *wanted]]

    def forward(self, inputs):
        return [inputs[0][:, :, *self.window]]


@pytest.mark.parametrize(
    ("register", "unregister"),
    [(dnn.registerLayer, dnn.unregisterLayer), (cv2.dnn_registerLayer, cv2.dnn_unregisterLayer)],
)
def test_a_registered_class_replaces_a_layer_as_in_the_hed_sample(register, unregister, folder):
    crop = layer("Crop", "wide x", "cut", "crop_param { axis: 2 offset: [0, 0] }")
    text = inputs(x=(1, 1, 4, 4)) + conv("x", "wide", 2, "kernel_size: 1 pad: 2") + crop + layer("TanH", "cut")
    (filters, bias), net = model(folder, text).weights["wide"], dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
    register("Crop", CentralCrop)
    try:
        for x in (normal(1, 1, 4, 4), normal(2, 1, 6, 3)):
            assert_close(run(net, x), np.tanh(x * filters[:, 0] + bias[:, None, None]))
    finally:
        unregister("Crop")
    assert CentralCrop.params == {"axis": 2, "offset": (0, 0)}
    assert np.ptp(run(dnn.readNetFromCaffe("net.prototxt", "net.caffemodel"), x)[0, 0, 0]) == 0  # Caffe's corner


def test_a_registered_class_must_keep_its_word(folder):
    class Short(CentralCrop):
        def forward(self, inputs):
            return [inputs[0][:1]]

    dnn.registerLayer("Short", Short)
    try:
        with refused('layer "y" (Short)', "forward gave shapes [(1, 3, 8, 8)]"):
            run(from_text(inputs(x=X.shape) + layer("Short", "x x")), X)
    finally:
        dnn.unregisterLayer("Short")


@pytest.mark.filterwarnings("ignore:.*running on the CPU")
def test_any_backend_and_target_runs(files, net):
    for backend, target in ((cv2.dnn.DNN_BACKEND_CUDA, cv2.dnn.DNN_TARGET_CUDA), (0, cv2.dnn.DNN_TARGET_OPENCL)):
        net.setPreferableBackend(backend)
        net.setPreferableTarget(target)
        assert_close(run(net, X), files.expected({"data": X})["prob"])
    assert all(getattr(cv2.dnn, name, number) == number for name, number in dnn.CONSTANTS.items())
    assert dnn.blobFromImage is cv2.dnn.blobFromImage


def test_install_serves_code_that_only_knows_cv2(files):
    to_onnx(files.compile(), "net.onnx", check=False)
    script = """
import cv2, demitasse, numpy
demitasse.dnn.install()
demitasse.dnn.install()
blob = cv2.dnn.blobFromImage(numpy.arange(192, dtype="u1").reshape(8, 8, 3), 0.01)
nets = [cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel"), cv2.dnn.readNet("net.caffemodel", "net.prototxt")]
theirs = cv2.dnn.readNet("net.onnx")
assert isinstance(theirs, cv2.dnn.Net)
theirs.setInput(blob)
for net in nets:
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_HALIDE)
    net.setInput(blob)
    numpy.testing.assert_allclose(net.forward(), theirs.forward(), atol=1e-5)
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
