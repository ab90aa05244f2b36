"""The face examples and the detector benchmark, on tiny nets that take bright squares for faces."""

import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, caffemodel, conv, inputs, layer, pool, python, write

FACES = ROOT / "examples" / "faces"


@pytest.fixture
def photo(folder):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[16:32, 32:48] = 255
    Image.fromarray(pixels).save("photo.png")


def brightness(top, gain, threshold):
    """Weights for two scores, of which the second wins where the mean of the channels passes the threshold."""
    return {top: [np.reshape([[0] * 3, [gain / 3] * 3], (2, 3, 1, 1)), [0, -gain * threshold]]}


def nothing(top, outputs):
    return {top: [np.zeros((outputs, 3, 1, 1)), np.zeros(outputs)]}


def test_detect_draws_the_box(photo):
    text = inputs(data=(1, 3, 48, 64)) + pool("data", "cells", "pool: AVE kernel_size: 16 stride: 16")
    text += conv("cells", "loc", 4) + conv("cells", "conf", 2) + layer("Softmax", "conf", "prob")
    text += layer("Permute", "prob", "scores", "permute_param { order: [0, 2, 3, 1] }")
    text += layer("PriorBox", "cells data", "priors", "prior_box_param { min_size: 16 }")
    text += layer(
        "DetectionOutput", "loc scores priors", "y", "detection_output_param { num_classes: 2 keep_top_k: 5 }"
    )
    files = write("ssd.prototxt", text), write("w", caffemodel(nothing("loc", 4) | brightness("conf", 1, 0)))
    done = python(FACES / "detect.py", *files, "photo.png", "--size", 64, 48)
    assert done.stdout == "face at (32, 16) to (48, 32), score 1.00\nphoto_faces.png: 1 face\n", done.stderr
    assert Image.open("photo_faces.png").getpixel((32, 20)) == (0, 255, 0)


def test_the_cascade_narrows_down_to_the_square(photo):
    stages = {
        "p": ("kernel_size: 12 stride: 2", {"conv4-2": 4}),
        "r": ("global_pooling: true", {"conv5-2": 4}),
        "o": ("global_pooling: true", {"conv6-2": 4, "conv6-3": 10}),
    }
    for name, (window, heads) in stages.items():
        text, weights = inputs(data=(1, 3, 12, 12)) + pool("data", "mean", f"pool: AVE {window}"), {}
        for top, outputs in (*heads.items(), ("prob1", 2)):
            kept = top if name == "p" else f"{top}/maps"
            text += conv("mean", f"{top}/sums", outputs) + layer(
                "Sigmoid" if top == "prob1" else "Split", f"{top}/sums", kept
            )
            text += "" if name == "p" else layer("Flatten", kept, top)
            weights |= brightness(f"{top}/sums", 8, 0.6) if top == "prob1" else nothing(f"{top}/sums", outputs)
        write(f"{name}.prototxt", text)
        write(f"{name}.caffemodel", caffemodel(weights))
    done = python(FACES / "mtcnn.py", "p.prototxt", "r.prototxt", "o.prototxt", "photo.png", "--smallest", 16)
    assert done.stdout.startswith("face at (32, 16) to (48, 32)"), done.stderr
    assert done.stdout.endswith("photo_faces.png: 1 face\n")


def test_the_benchmark_counts_boxes_that_differ(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    unmatched = runpy.run_path(str(ROOT / "benchmarks" / "detectors.py"))["unmatched"]
    a, b = [0, 0, 1, 1, 0.9], [0, 0, 1, 1, 0.8]
    assert [unmatched(*sides) for sides in (([a, b], [b, a]), ([a], [a, b]), ([], [a]), ([], []))] == [0, 1, 1, 0]
