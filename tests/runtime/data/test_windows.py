from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demitasse import Error

IMAGE = np.random.default_rng(0).integers(1, 256, (3, 12, 14), np.uint8)


@pytest.fixture
def windows(source):
    def make(lines, settings="", transform="crop_size: 6", name="a.png"):
        Image.fromarray(IMAGE[::-1].transpose(1, 2, 0)).save(name)
        Path("windows").write_text("\n".join(["# 0", name, "3", "12", "14", str(len(lines)), *lines]))
        text = f'window_data_param {{ source: "windows" batch_size: 16 {settings} }} transform_param {{ {transform} }}'
        return source("WindowData", text)

    return make


@pytest.mark.parametrize("name", ["a.png", "my 2 cats.png", "2024 cats.png"])
def test_background_comes_first_and_has_label_zero(name, windows):
    data = windows(["3 0.9 1 2 6 7", "4 0.4 0 0 1 1", "5 0.1 8 6 13 11"], "bg_threshold: 0.3", name=name)
    pixels, labels = data.next()
    assert labels.tolist() == [0] * 12 + [3] * 4
    assert np.array_equal(pixels, [IMAGE[:, 6:, 8:]] * 12 + [IMAGE[:, 2:8, 1:7]] * 4)
    assert data.keys() == ["windows:9"] * 12 + ["windows:7"] * 4


def test_context_beyond_the_image_is_zero_after_the_mean(windows, write_mean):
    mean = np.random.default_rng(1).random((3, 8, 8), np.float32)
    write_mean(mean)
    # The box is 4 wide and its context adds 1 on each side, and Caffe one more on the right and below.
    settings = "fg_fraction: 1 context_pad: 1 cache_images: true"
    pixels, _ = windows(["1 1 0 3 3 6"], settings, 'crop_size: 6 mirror: true mean_file: "mean"').next()
    plain, _ = windows(["1 1 0 3 3 6"], settings).next()
    assert (plain[:, :, :, 0] == 0).all() and (plain[:, :, :, 1:] > 0).all()
    choices = [np.where(view > 0, view - mean[:, 1:7, 1:7], 0) for view in (plain[0], plain[0, ..., ::-1])]
    assert np.array_equal(np.unique(pixels, axis=0), np.unique(choices, axis=0))


def test_square_mode_widens_the_shorter_side(windows):
    pixels, _ = windows(["1 1 5 2 7 6"], 'fg_fraction: 1 crop_mode: "square"').next()
    assert np.array_equal(pixels[0], IMAGE[:, 2:8, 4:10])


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["1 1 0 0 14 5"], "fg_fraction: 1", "windows:7: a.png: the window 0 0 14 5 is empty or outside"),
        (["1 1 50 50 60 60"], "fg_fraction: 1 context_pad: 1", "empty or outside the 3x12x14 image"),
        (["1 1 5 5 2 2"], "fg_fraction: 1 context_pad: 1", "empty or outside"),
        (["0 1 0 0 5 5"], "", "windows:7: a foreground window needs a label above 0"),
        (["1 1 0 0 5 5"], "", "below bg_threshold 0.5"),
        (["1 0 0 0 5 5"], "", "reaches fg_threshold 0.5"),
        (["1 1 0 0 5"], "", "windows:7: it is cut short or malformed"),
        (["1 1 0 0 5 5"], "context_pad: 3", "leaves nothing of crop_size 6"),
        (["1 1 0 0 5 5"], 'fg_fraction: 1 root_folder: "x/"', "x/a.png: cannot read it"),
    ],
)
def test_refusals(lines, settings, message, windows):
    with pytest.raises(Error, match=f"^the layer: .*{message}"):
        windows(lines, settings).next()
