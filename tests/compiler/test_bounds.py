"""No data makes a kernel leave its buffers, and no size makes a count wrap or round."""

import numpy as np
import pytest

import demitasse
from demitasse import caffe
from helpers import assert_close, conv, inputs, layer, lowered, model, normal, pool, refused, write

HUGE = np.float32([-2, 2**24, 2**31, 2**32, 2**63, 2**64, 3e38, -(2**31), -3e38, np.inf, -np.inf, np.nan])
ROIS = [[0, 1, 1, 4, 3], [1, 0, 2, 2, 5]]
POOLED = "roi_pooling_param { pooled_h: 2 pooled_w: 3 }"
BINNED = "psroi_pooling_param { output_dim: 1 group_size: 2 spatial_scale: 1 }"
# The layer, its bottoms, valid indices, and how many things the last of them chooses among. "h" is 2x4x3x3.
INDEXED = {
    "SoftmaxWithLoss": ("h at", "", np.zeros((2, 9)), 4),
    "InfogainLoss": ("h at gains", "", np.zeros((2, 9)), 4),
    "Accuracy": ("h at", "", np.zeros((2, 9)), 4),
    "HingeLoss": ("h at", "", [1, 2], 36),
    "MultinomialLogisticLoss": ("h at", "", [1, 2], 36),
    "Embed": ("at", "embed_param { input_dim: 5 num_output: 19 }", [1, 2], 5),
    "BatchReindex": ("h at", "", [1, 0, 1], 2),
    "Upsample": ("h at", "", np.zeros((2, 4, 3, 3)), 36),
    "ROIPooling": ("h at", POOLED, ROIS, 2),
    "PSROIPooling": ("h at", BINNED, ROIS, 2),
}


def solver_for(folder, text, arrays):
    """The layers in `text` read a learned "h", and make the loss "y"."""
    head = inputs(**{name: np.shape(array) for name, array in arrays.items()}) + layer("Bias", "x", "h")
    files = model(folder, head + text)
    settings = 'net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed"'
    return demitasse.Solver(write("solver.prototxt", settings), files.caffemodel, threads=3)


@pytest.mark.parametrize("kind", INDEXED)
def test_a_bad_index_is_refused_before_any_weight_changes(folder, kind):
    bottoms, settings, valid, limit = INDEXED[kind]
    arrays = {"x": normal(2, 4, 3, 3), "at": np.float32(valid), "gains": np.eye(4)}
    solver = solver_for(folder, layer(kind, bottoms, "y", settings + " loss_weight: 1"), arrays)
    before = {name: blobs[0].data.copy() for name, blobs in solver.net.params.items()}
    for index in (limit, -1, *HUGE):
        at = arrays["at"].copy()
        at.flat[-5 if "ROI" in kind else -1] = index
        with refused('layer "y"', f"outside the range 0 to {limit - 1}"):
            solver.step(**arrays | {"at": at})
    assert_close({name: blobs[0].data for name, blobs in solver.net.params.items()}, before, 0)
    assert np.isfinite(solver.step(**arrays))


@pytest.mark.parametrize(("kind", "settings"), [("ROIPooling", POOLED), ("PSROIPooling", BINNED)])
def test_a_region_may_lie_anywhere(folder, kind, settings):
    edges = np.random.default_rng(0).choice([0, 1, 2, *HUGE], (500, 4))
    arrays = {"x": normal(2, 4, 3, 3), "at": np.float32([*ROIS, *np.c_[np.arange(500) % 2, edges]])}
    solver = solver_for(folder, layer(kind, "h at", "y", settings + " loss_weight: 1"), arrays)
    h = arrays["x"] + solver.net.params["h"][0].data[:, None, None]
    solver.step(**arrays)
    assert abs(solver.net.blobs["y"].data).max() <= abs(h).max()
    assert np.isfinite(solver.net.params["h"][0].diff).all()


def test_layers_that_search_take_any_floats(folder):
    shapes = {"x": (2, 2, 5, 7), "offsets": (2, 4, 5, 7), "info": (2, 3), "priors": (1, 2, 140), "keep": (2,)}
    text = (
        inputs(**shapes)
        + layer("ArgMax", "x", "best", "argmax_param { top_k: 9 out_max_val: true }")
        + layer("Filter", "x keep", "kept")
        + layer("Proposal", "x offsets info", "regions", "proposal_param { ratio: 1 scale: 1 pre_nms_topn: 20 }")
        + layer("DetectionOutput", "offsets x priors", "boxes", "detection_output_param { num_classes: 2 }")
    )
    net, generator = model(folder, text).compile(threads=3), np.random.default_rng(0)
    for share in (0.02, 0.3, 1) * 20:
        arrays = {
            name: np.where(generator.random(shape) < share, generator.choice([0, *HUGE], shape), normal(*shape))
            for name, shape in shapes.items()
        }
        results = net(**arrays)
        assert all(len({*row} & {*range(70)}) == 9 for row in results["best"][:, 0, :, 0])
        assert len(results["kept"]) == np.count_nonzero(arrays["keep"])
        assert {*results["regions"][:, 0], *results["boxes"][0, 0, :, 0]} <= {0, 1}


# Sizes

MANY = 2**24 + 1


@pytest.mark.parametrize(
    ("kind", "shapes", "tops", "settings"),
    [
        ("ArgMax", {"x": (1, MANY)}, "y", ""),
        ("Filter", {"x": (MANY, 1), "z": (MANY,)}, "y", ""),
        ("SoftmaxWithLoss", {"x": (1, MANY), "z": (1,)}, "y", ""),
        ("HingeLoss", {"x": (1, MANY), "z": (1,)}, "y", ""),
        ("Pooling", {"x": (1, 1, 4097, 4096)}, "y mask", "pooling_param { kernel_size: 2 stride: 2 }"),
        ("Pooling", {"x": (1, 1, 1, MANY)}, "y", "pooling_param { global_pooling: true }"),
        ("ROIPooling", {"x": (1, 1, 4097, 4096), "z": (1, 5)}, "y", POOLED),
    ],
)
def test_more_positions_than_a_float_can_number_are_refused(folder, kind, shapes, tops, settings):
    with refused('"y"', "the limit is 16777216"):
        lowered(write("net.prototxt", inputs(**shapes) + layer(kind, " ".join(shapes), tops, settings)))


def test_that_holds_for_a_batch_that_comes_later(folder):
    net = model(folder, inputs(x=(2, 1), keep=(2,)) + layer("Filter", "x keep")).compile()
    assert net(x=[[1], [2]], keep=[0, 1])["y"].tolist() == [[2]]
    with refused("the limit is 16777216"):
        net(x=np.zeros((MANY, 1), np.float32), keep=np.zeros(MANY, np.float32))


def test_one_pixel_of_a_large_image_takes_the_gradient_of_its_maximum(folder):
    text = "force_backward: true\n" + inputs(x=(1, 1, 4097, 4096)) + pool("x", "y", "global_pooling: true")
    net = caffe.Net(write("net.prototxt", text), caffe.TEST)
    net.blobs["x"].data[0, 0, -1, 4:] = 1
    net.forward()
    net.backward(y=np.ones((1, 1, 1, 1), np.float32))
    assert np.argwhere(net.blobs["x"].diff[0, 0]).tolist() == [[4096, 4]]


def test_a_blob_past_2_to_the_31_is_refused_when_it_is_declared(folder):
    for text in inputs(x=(2**16, 2**15)), inputs(x=(2**16, 2**14)) + layer("Concat", "x x"):
        with refused("65536x32768"):
            demitasse.compile(write("net.prototxt", text + layer("ReLU", "x", "z")))


def test_a_batch_that_takes_a_blob_past_it_works(folder):
    files = model(folder, inputs(x=(1, 1, 4096, 4096)) + conv("x", "y", 2, "kernel_size: 2 stride: 2047"))
    net, image = files.compile(threads=2), np.zeros((1, 1, 4096, 4096), np.float32)
    image[..., -2:, -2:] = 1, 2
    expected = np.concatenate([net(x=0 * image)["y"]] * 257 + [net(x=image)["y"]])
    try:
        x = np.zeros((258, 1, 4096, 4096), np.float32)  # past 2**32 too; untouched pages take no memory
    except MemoryError:
        pytest.skip("this machine does not overcommit memory")
    x[-1, :, -2:] = image[0, :, -2:]
    assert_close(net(x=x)["y"], expected)


def test_a_convolution_of_an_empty_image_gives_its_bias(folder):
    text = inputs(x=(1, 3, 4, 1)) + layer("Slice", "x", "all none", "slice_param { axis: 3 slice_point: 1 }")
    files = model(folder, text + conv("none", "y", 5, "kernel_size: 2 pad: 1"))
    arrays, bias = {"x": normal(1, 3, 4, 1)}, files.weights["y"][1]
    for results in files.compile()(**arrays), files.expected(arrays):
        assert_close(results["y"], np.broadcast_to(bias[:, None, None], (1, 5, 5, 1)), 0)
