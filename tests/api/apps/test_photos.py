import os

import numpy as np
import pytest
from PIL import Image

from demitasse.apps.photos import find_photos, read_photo
from demitasse.apps.preprocessing import Preprocessing
from helpers import refused, write

UPRIGHT = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREY = UPRIGHT[..., 0]

# How the pixels are stored, by EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("kind", ["png", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_photos_are_turned_upright(folder, orientation, kind):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(STORED[orientation]).save(f"a.{kind}", exif=exif)
    np.testing.assert_array_equal(read_photo(f"a.{kind}"), UPRIGHT)


@pytest.mark.parametrize("kind", ["jpg", "heic", "webp"])
def test_a_phones_photo(folder, photos, kind):
    exif, cat = Image.Exif(), photos["cat"]
    exif[0x112] = 6
    Image.fromarray(np.rot90(cat)).save(f"a.{kind}", exif=exif.tobytes(), quality=90)
    assert abs(np.asarray(read_photo(f"a.{kind}"), float) - np.asarray(cat)).mean() < 4


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01"])
@pytest.mark.parametrize("kind", ["jpg", "png", "webp"])
@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_does_not_matter(folder, exif, kind):
    Image.fromarray(UPRIGHT).save(f"a.{kind}", exif=exif, dpi=(72, 72))
    assert read_photo(f"a.{kind}").size == (6, 4)


@pytest.mark.parametrize(
    ("name", "picture", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("deep.png", Image.fromarray(GREY * np.uint16(257)), GREY[..., None]),
        ("deep.tif", Image.fromarray(GREY * np.uint16(257)), GREY[..., None]),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY[..., None]),
        ("palette.gif", Image.fromarray(UPRIGHT), UPRIGHT),
        ("clear.png", Image.new("RGBA", (6, 4), (0, 0, 0, 0)), 255),
        ("half.png", Image.new("LA", (6, 4), (0, 128)), 127),
        ("print.jpg", Image.new("CMYK", (6, 4), (0, 255, 255, 0)), (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(folder, name, picture, expected):
    picture.save(name)
    np.testing.assert_array_equal(read_photo(name), np.broadcast_to(expected, (4, 6, 3)))


def test_a_large_jpeg_is_decoded_smaller(paint):
    paint("large.jpg", "red", (2000, 1000))
    assert read_photo("large.jpg", 100).size == (500, 250)


def test_unreadable_files(folder, photos):
    photos["cat"].save("cut.jpg")
    os.truncate("cut.jpg", 3000)
    for name, reason in [("cut.jpg", "truncated"), (write("a.jpg", "text"), "not a picture"), ("no.jpg", "No such")]:
        with refused(name, reason):
            read_photo(name)


def test_finding(paint):
    for name in ("top/b.PNG", "top/a/z.jpg", "top/.hidden/c.jpg", "top/._b.png"):
        paint(name, "red")
    write("top/notes.txt", "")
    os.symlink("..", "top/a/loop")
    assert list(find_photos(["top", "named.txt"])) == ["top/a/z.jpg", "top/b.PNG", "named.txt"]


@pytest.mark.parametrize("seed", range(20))
def test_keeping_the_aspect_is_resizing_and_then_cropping(photos, seed):
    photo = photos["cat"].resize(tuple(np.random.default_rng(seed).integers(20, 400, 2)))
    whole = photo.resize([side * 32 // min(photo.size) for side in photo.size], Image.Resampling.BILINEAR)
    top, left = (whole.height - 32) // 2, (whole.width - 32) // 2
    expected = np.asarray(whole, int)[top : top + 32, left : left + 32, ::-1].transpose(2, 0, 1)
    assert abs(Preprocessing((3, 32, 32), keep_aspect=True).resized(photo) - expected).max() <= 1


def test_ten_crops_are_pycaffes():
    from demitasse import caffe

    crops = Preprocessing((3, 2, 2)).ten_crops(UPRIGHT.transpose(2, 0, 1))
    np.testing.assert_array_equal(crops, caffe.io.oversample([UPRIGHT], (2, 2)).transpose(0, 3, 1, 2))
