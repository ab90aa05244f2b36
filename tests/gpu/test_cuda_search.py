"""The irregular operations on a GPU, with rows both shorter and longer than a block of threads."""

import numpy as np
import pytest
from training import weights_of, write_solver

import demitasse
from helpers import assert_close, inputs, layer, model, normal, write

REGIONS = np.array([[1, 1, 0, 4, 3], [0, -2, 2, 9, 9]])
POSITION_SENSITIVE = "spatial_scale: 1 group_size: 2 output_dim: 3"


def on_both(text, **arrays):
    path = write("net.prototxt", inputs(**{name: array.shape for name, array in arrays.items()}) + text)
    return [demitasse.compile(path, device=device)(**arrays) for device in ("cuda", "cpu")]


@pytest.mark.parametrize(("length", "k"), [(5, 1), (100, 37), (700, 300), (700, 700)])
def test_top_k_orders_ties_infinities_and_nans(folder, cupy, length, k):
    x = np.round(3 * normal(6, length))
    x[1, ::9], x[2], x[3, 2:60], x[4], x[5] = np.nan, -np.nan, -np.inf, np.arange(length), normal(length)
    files = model(folder, inputs(x=x.shape) + layer("ArgMax", settings=f"argmax_param {{ axis: 1 top_k: {k} }}"))
    expected = [sorted(range(length), key=lambda j: (np.nan_to_num(row[j], nan=1e9), j))[: -k - 1 : -1] for row in x]
    assert files.compile(device="cuda")(x)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("boxes", "settings"),
    [
        (30, "nms_param { nms_threshold: 0.3 } confidence_threshold: 9"),
        (30, "nms_param { nms_threshold: 0.1 }"),
        (1300, "nms_param { nms_threshold: 0.3 top_k: 1100 } confidence_threshold: -2"),
        (1300, "nms_param { nms_threshold: 0.9 eta: 0.99 top_k: 600 } keep_top_k: 150"),
    ],
)
def test_detections_are_the_cpus(folder, cupy, boxes, settings):
    """Corners are 64ths and scores quarters, so that both devices meet the same ties."""
    generator = np.random.default_rng(0)
    corners = generator.integers(48, size=(boxes, 2))
    priors = np.hstack([corners, corners + generator.integers(1, 17, size=(boxes, 2))]).ravel() / 64
    text = layer("DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ num_classes: 3 {settings} }}")
    scores = np.round(4 * normal(2, 3 * boxes)) / 4
    found, expected = on_both(text, loc=np.zeros((2, 4 * boxes)), conf=scores, priors=np.stack([priors] * 2)[None])
    assert np.array_equal(found["y"], expected["y"])


def test_the_last_to_land_on_a_place_stays(folder, cupy):
    places = np.random.default_rng(0).integers(4 * 35 * 40, size=(2, 3, 35, 40))
    text = layer("Upsample", "x places", "y", "upsample_param { scale: 2 }")
    found, expected = on_both(text, x=normal(*places.shape), places=places)
    assert np.array_equal(found["y"], expected["y"])


def test_regions_are_pooled(folder, cupy):
    text = inputs(x=(2, 12, 6, 7), regions=(2, 5))
    text += layer("ROIPooling", "x regions", "largest", "roi_pooling_param { pooled_h: 2 pooled_w: 3 }")
    text += layer("PSROIPooling", "x regions", "mean", f"psroi_pooling_param {{ {POSITION_SENSITIVE} }}")
    files = model(folder, text)
    files.check(files.compile(device="cuda"), x=normal(2, 12, 6, 7), regions=REGIONS)


def test_gradients_of_tables_and_regions(folder, cupy):
    text = inputs(words=(2, 6, 7), regions=(2, 5))
    text += layer("Embed", "words", "a", 'embed_param { input_dim: 9 num_output: 40 weight_filler { type: "xavier" } }')
    text += layer("Permute", "a", "b", "permute_param { order: [0, 3, 1, 2] }")
    text += layer("ROIPooling", "b regions", "c", "roi_pooling_param { pooled_h: 2 pooled_w: 3 }")
    write("net.prototxt", text + layer("Reduction", "c", "loss", "loss_weight: 1 reduction_param { operation: SUMSQ }"))
    solvers = [demitasse.Solver(write_solver(), device=device) for device in ("cuda", "cpu")]
    for solver in solvers:
        solver.step(words=np.random.default_rng(0).integers(9, size=(2, 6, 7)), regions=REGIONS)
    assert_close(*(weights_of(solver.net) for solver in solvers))
