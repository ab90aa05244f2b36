import numpy as np
import pytest
from PIL import Image

from demitasse import caffe
from helpers import assert_close, fully_connected, inputs, model, normal, refused

MEAN = np.array([1.0, 2, 3])
SETTINGS = {"mean": MEAN, "raw_scale": 4, "channel_swap": (2, 1, 0), "input_scale": 0.5}


@pytest.fixture
def net(folder):
    return model(folder, inputs(data=(4, 3, 6, 6)) + fully_connected("data", "score", 5))


def scores(net, images):
    weights, bias = net.weights["score"]
    items = ((np.array(images)[..., ::-1] * 4 - MEAN) / 2).transpose(0, 3, 1, 2)
    return items.reshape(len(items), -1) @ weights.T + bias


def test_classifier(net):
    classifier, images = caffe.Classifier(net.prototxt, net.caffemodel, (9, 8), **SETTINGS), normal(5, 9, 8, 3)
    assert_close(classifier.predict(images, oversample=False), scores(net, images[:, 1:7, 1:7]))
    ten_each = scores(net, caffe.io.oversample(images, (6, 6)))
    assert_close(classifier.predict(list(images)), ten_each.reshape(5, 10, 5).mean(axis=1))
    assert classifier.predict([normal(20, 3, 3)]).shape == (1, 5)
    assert classifier.predict([]).shape == (0, 5)


def test_detector(net):
    pixels = np.random.default_rng(0).integers(256, size=(12, 15, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("a.png")
    windows = [(y, 2 * y, y + 6, 2 * y + 6) for y in range(5)]
    found = caffe.Detector(net.prototxt, net.caffemodel, **SETTINGS).detect_windows(iter([("a.png", windows)]))
    assert [(each["filename"], each["window"]) for each in found] == [("a.png", window) for window in windows]
    expected = scores(net, [pixels[top:bottom, left:right] / 255 for top, left, bottom, right in windows])
    assert_close(np.array([each["prediction"] for each in found]), expected)


def test_context_beyond_the_image_is_the_mean(net):
    detector, image = caffe.Detector(net.prototxt, net.caffemodel, context_pad=1, **SETTINGS), np.full((30, 30, 3), 9.0)
    expected = np.broadcast_to(MEAN[::-1] / 4, (6, 6, 3)).copy()
    expected[1:, 1:] = 9
    assert_close(detector.crop(image, (0, 0, 11, 11)), expected)
    with refused("has no pixel of the 30x30x3 image"):
        detector.crop(image, (50, 50, 60, 60))
    with refused("context_pad 3 must be under half"):
        detector.configure_crop(3)


def test_a_net_without_images_is_refused(folder):
    net = model(folder, inputs(data=(4, 3)) + fully_connected("data", "score", 5))
    with refused("batch x channels x height x width"):
        caffe.Classifier(net.prototxt, net.caffemodel)
