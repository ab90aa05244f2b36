import cv2
import numpy as np
import pytest
from PIL import Image

from demitasse.caffe import io
from demitasse.caffe.proto import caffe_pb2
from helpers import assert_close, normal, refused, write

BYTES = np.random.default_rng(0).integers(256, size=(6, 7, 3), dtype=np.uint8)


def test_blobs():
    data, diff = normal(2, 3), normal(2, 3, seed=1)
    blob = io.array_to_blobproto(data.T, diff.T)
    assert blob == caffe_pb2.BlobProto(shape={"dim": [3, 2]}, data=data.T.ravel(), diff=diff.T.ravel())
    assert_close(io.blobproto_to_array(blob, return_diff=True), diff.T, 0)
    mean = io.blobproto_to_array(caffe_pb2.BlobProto(num=1, channels=2, height=1, width=1, data=[3, 4]))
    assert (mean.dtype, mean.tolist()) == (np.float64, [[[[3]], [[4]]]])
    back = io.blobprotovector_str_to_arraylist(io.arraylist_to_blobprotovector_str([data, np.zeros(0), np.float32(2)]))
    assert [array.tolist() for array in back] == [data.tolist(), [], 2]


def test_datums():
    size = {"channels": 6, "height": 7, "width": 3}
    assert io.array_to_datum(BYTES, 0) == caffe_pb2.Datum(**size, data=BYTES.tobytes(), label=0)
    assert io.array_to_datum(BYTES / 2) == caffe_pb2.Datum(**size, float_data=BYTES.ravel() / 2)
    for array in BYTES, BYTES / 2:
        np.testing.assert_array_equal(io.datum_to_array(io.array_to_datum(array)), array, strict=True)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_load_image(folder, mode):
    image = Image.fromarray(BYTES).convert(mode)
    image.save("a.png")
    expected = cv2.imread("a.png")[:, :, ::-1] / 255
    assert io.load_image("a.png").dtype == np.float32
    assert_close(io.load_image("a.png"), expected, 1e-6)
    assert_close(io.load_image("a.png", color=False), expected @ [[0.2125], [0.7154], [0.0721]], 1e-6)


def test_load_sixteen_bits(folder):
    Image.fromarray(np.array([[0, 13107, 65535]], np.uint16)).save("a.png")
    assert_close(io.load_image("a.png", color=False), np.array([[[0], [0.2], [1]]]))


@pytest.mark.parametrize("size", [(40, 23), (9, 50), (13, 17)])
def test_resizing_a_photo_blurs_and_then_interpolates(size):
    image = normal(23, 31, 3)
    sigmas = [max((old / new - 1) / 2, 1e-3) for old, new in zip(image.shape, size, strict=False)]
    down, across = (cv2.getGaussianKernel(2 * int(4 * sigma + 0.5) + 1, sigma) for sigma in sigmas)
    expected = cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REFLECT_101)
    for axis, new in enumerate(size):
        old = image.shape[axis]
        at = (np.arange(new) + 0.5) * old / new - 0.5
        expected = np.apply_along_axis(
            lambda line, at=at: np.interp(at, np.arange(-1, len(line) + 1), np.pad(line, 1, "reflect")), axis, expected
        )
    assert_close(io.resize_image(image, size), expected, 1e-5)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_resizing_other_depths_keeps_the_samples(order):
    image = normal(5, 20, 4)
    assert_close(io.resize_image(image, (13, 58), order)[::3, ::3], image, 1e-5)


def test_cubic_resizing_follows_a_parabola():
    image = np.broadcast_to(np.arange(10.0)[:, None, None] ** 2, (10, 2, 1))
    assert_close(io.resize_image(image, (20, 2), 3)[3:-3, 0, 0], (np.arange(3, 17) / 2 - 0.25) ** 2, 1e-6)


def test_oversample():
    image = normal(5, 7, 3)
    five = [image[y : y + 2, x : x + 4] for y, x in [(0, 0), (0, 3), (3, 0), (3, 3), (1, 1)]]
    ten = np.concatenate([five, np.flip(five, 2)])
    assert_close(io.oversample([image, -image], (2, 4)), np.concatenate([ten, -ten]), 0)


def test_transformer():
    image, mean = normal(4, 5, 3), np.array([1.0, 2, 3])
    transformer = io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", mean)
    transformer.set_input_scale("data", 0.5)
    item = transformer.preprocess("data", image)
    assert_close(image, normal(4, 5, 3), 0)
    assert_close(item, np.moveaxis((image[:, :, [1, 2, 0]] * 255 - mean) / 2, 2, 0))
    assert_close(transformer.deprocess("data", item[None]), image)
    transformer.set_mean("data", np.full((3, 9, 9), 255))
    assert_close(transformer.preprocess("data", np.full((8, 8, 3), 3)), np.full((3, 4, 5), 255))


@pytest.mark.parametrize(
    ("call", "part"),
    [
        (lambda: io.load_image("absent.png"), "absent.png: cannot read it as an image: No such file"),
        (lambda: io.load_image(write("a.png", "text")), "a.png: cannot read it"),
        (lambda: io.resize_image(BYTES, (0, 3)), "cannot resize 6x7x3 to 0x3"),
        (lambda: io.resize_image(BYTES, (3, 3), 2), "interp_order is 2"),
        (lambda: io.oversample([BYTES], (7, 7)), "cannot crop 7x7 from 6x7x3"),
        (lambda: io.array_to_datum(BYTES[0]), "the array is 7x3"),
        (lambda: io.datum_to_array(caffe_pb2.Datum(encoded=True)), "compressed image"),
        (lambda: io.blobproto_to_array(caffe_pb2.BlobProto(shape={"dim": [2]})), "holds 0 values"),
        (lambda: io.blobprotovector_str_to_arraylist(b"\n\x05"), "cut short"),
        (lambda: io.Transformer({"x": (1, 3, 2, 2)}).set_mean("x", [1, 2]), "needs 3 values"),
        (lambda: io.Transformer({"x": (1, 3, 2, 2)}).preprocess("y", BYTES), 'no input "y"'),
    ],
)
def test_refusals(folder, call, part):
    with refused(part):
        call()
