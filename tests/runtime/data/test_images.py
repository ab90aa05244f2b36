import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demitasse import Error
from demitasse.compiler.data import data_kernels
from demitasse.runtime.data.images import decode_image, encode_image
from demitasse.runtime.data.lists import read_image_list

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
BGR = RGB.transpose(2, 0, 1)[::-1]


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "PPM", "TIFF"])
def test_colour_and_grey(kind):
    file = saved(Image.fromarray(RGB), kind)
    assert np.array_equal(decode_image(file, True), BGR)
    assert np.array_equal(decode_image(file, None), BGR)
    error = decode_image(file, False)[0] - RGB @ [0.299, 0.587, 0.114]
    assert abs(error + 0.5 * (kind == "PNG")).max() < 0.52  # libpng rounds down


@pytest.mark.parametrize(("mode", "channels"), [("1", 1), ("L", 1), ("LA", 4), ("P", 3), ("RGBA", 4)])
def test_png_modes(mode, channels):
    image = Image.fromarray(RGB).convert(mode)
    assert len(decode_image(saved(image, "PNG"), None)) == channels
    assert np.array_equal(decode_image(saved(image, "PNG"), True).transpose(1, 2, 0)[..., ::-1], image.convert("RGB"))


def test_sixteen_bits_keep_their_high_byte():
    file = saved(Image.fromarray(np.array([[255, 256, 65535]], np.uint16)), "PNG")
    assert decode_image(file, False).tolist() == [[[0, 1, 255]]]


def test_exif_turns_a_jpeg_unless_it_is_read_as_stored():
    exif = Image.Exif()
    exif[0x112] = 6
    plain, turned = saved(Image.fromarray(RGB), "JPEG"), saved(Image.fromarray(RGB), "JPEG", exif=exif)
    for color in (True, False):
        assert np.array_equal(decode_image(turned, color), np.rot90(decode_image(plain, color), -1, (1, 2)))
    assert np.array_equal(decode_image(turned, None), decode_image(plain, None))


@pytest.mark.parametrize("extension", ["png", "BMP", "ppm", "tif", "webp"])
def test_encoding_without_loss(extension):
    assert np.array_equal(Image.open(io.BytesIO(encode_image(BGR, extension))), RGB)


def test_resizing_is_bilinear_without_smoothing():
    def along(values, axis, size):
        old = values.shape[axis]
        centres = (np.arange(size) + 0.5) * old / size - 0.5
        return np.apply_along_axis(lambda line: np.interp(centres, np.arange(old), line), axis, values)

    random = np.random.default_rng(0)
    for _ in range(40):
        old_height, old_width, height, width = random.integers(1, 24, 4).tolist()
        image = random.integers(0, 256, (old_height, old_width, 3), np.uint8).transpose(2, 0, 1)[::-1]
        assert abs(data_kernels().resize(image, height, width) - along(along(image, 1, height), 2, width)).max() < 1


@pytest.mark.parametrize(
    "text", ["a b.png 1\né.png -2", "\ufeffa b.png\t1\r\n\r\né.png  -2 \r\n\r\n", "a b.png +1.0\ré.png -2\r"]
)
def test_lists_as_people_save_them(text):
    Path("list").write_bytes(text.encode())
    assert read_image_list("list") == [("a b.png", 1), ("é.png", -2)]


def test_a_list_without_labels():
    Path("list").write_text("a.png\nb.png\n")
    assert read_image_list("list") == [("a.png", 0), ("b.png", 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png 1\n\nb.png", "list:3: expected a file and then a whole number"),
        ("a.png 0.5", "list:1: expected"),
        ("a.png cat", "list:1: expected"),
        ("a.png 4000000000", "list:1: expected"),
        ("\n", "list: it lists no files"),
        ("a\0.\0", "not UTF-8"),
    ],
)
def test_bad_lists(text, message):
    Path("list").write_text(text)
    with pytest.raises(Error, match=message):
        read_image_list("list")


def test_image_data(source):
    Path("my images").mkdir()
    Image.fromarray(RGB).save("my images/é.png")
    Image.new("L", (2, 9), 77).save("my images/b.bmp")
    Path("list").write_text("é.png 4\nb.bmp 5\n", encoding="utf-8")
    settings = 'source: "list" root_folder: "my images/" batch_size: 3 new_height: 5 new_width: 7'
    images = source("ImageData", f"image_data_param {{ {settings} }} transform_param {{ mean_value: 7 }}")
    data, labels = images.next()
    assert np.array_equal(data, [BGR - 7.0, np.full(BGR.shape, 70), BGR - 7.0])
    assert labels.tolist() == [4, 5, 4]
    assert images.keys() == ["my images/é.png", "my images/b.bmp", "my images/é.png"]
    assert source("ImageData", f"image_data_param {{ {settings} is_color: false }}").next()[0].shape == (3, 1, 5, 7)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read it"),
        (b"<html>", "it is not an image"),
        (saved(Image.fromarray(RGB), "PNG")[:-60], "the image cannot be decoded"),
        (saved(Image.new("RGB", (2, 2)), "PNG"), "it is 3x2x2, but the first of its batch is 3x5x7"),
    ],
    ids=["missing", "text", "cut", "size"],
)
def test_a_bad_image_is_named(contents, message, source):
    Image.fromarray(RGB).save("a.png")
    if contents:
        Path("b.png").write_bytes(contents)
    Path("list").write_text("a.png 0\nb.png 1\n")
    with pytest.raises(Error, match=f"^the layer: b.png: {message}"):
        source("ImageData", 'image_data_param { source: "list" batch_size: 2 }').next()


@pytest.mark.parametrize(
    ("settings", "message"),
    [('source: "list"', "list: cannot read it"), ("", "needs a source"), ("new_width: 3", "both new_height and")],
)
def test_bad_settings(settings, message, source):
    with pytest.raises(Error, match=f"^the layer: .*{message}"):
        source("ImageData", f"image_data_param {{ {settings} }}")
