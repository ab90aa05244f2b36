import json

import numpy as np
import pytest
from PIL import Image

from helpers import write

OWN = "--model colours/deploy.prototxt --weights colours/weights.caffemodel"


def tops(outcome):
    return {row["file"]: row["top"] for row in map(json.loads, outcome.out.splitlines())}


def test_the_default_model_names_real_photos(command, resnet50, photos):
    exif = Image.Exif()
    exif[0x112] = 3
    photos["espresso"].rotate(180).resize((3000, 2000)).save("phone.jpg", exif=exif)
    photos["cat"].convert("CMYK").save("cat.jpg")
    lines = command("classify phone.jpg cat.jpg").out.splitlines()
    assert len(lines) == 12 and lines[0] == "phone.jpg"
    assert lines[1].endswith("%  espresso") and lines[7].endswith(" cat")


def test_a_folder_goes_on_past_an_unreadable_file(command, colours, paint):
    expected = {f"all/{index:02}.png": ("red", "green", "blue")[index % 3] for index in range(20)}
    for path, colour in expected.items():
        paint(path, colour)
    write("all/05.jpg", "not a picture")
    outcome = command("classify all --model colours --json --top 1", status=1)
    assert [(path, best["label"]) for path, (best,) in tops(outcome).items()] == list(expected.items())
    assert "all/05.jpg: it is not a picture" in outcome.err and "1 could not be read" in outcome.err


@pytest.mark.parametrize("mean", ["10,20,30", "mean.npy"])
def test_a_users_own_net(command, colours, paint, mean):
    paint("a.png", (200, 100, 50))
    np.save("mean.npy", np.broadcast_to(np.reshape([10, 20, 30], (3, 1, 1)), (3, 16, 16)))
    guesses = tops(command(f"classify a.png {OWN} --mean {mean} --scale 1/2 --order rgb --json"))["a.png"]
    powers = np.exp(np.array([190, 80, 20]) * 0.5 / 50)
    assert [guess["label"] for guess in guesses] == ["class 0", "class 1", "class 2"]
    np.testing.assert_allclose([guess["score"] for guess in guesses], powers / powers.sum(), 1e-5)


def test_ten_crops_see_the_corners(command, colours):
    framed = Image.new("RGB", (24, 24), "blue")
    framed.paste("red", (8, 8, 16, 16))
    framed.save("a.png")
    classify = "classify a.png --model colours --resize 24 --top 1"
    assert command(classify).out.endswith("red\n")
    assert command(classify, "--ten-crop").out.endswith("79.2%  blue\n")  # 8 crops say 98.8%, and 2 say 0.6%


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (OWN, "give --mean"),
        ("--model colours/deploy.prototxt --mean 0", "--weights"),
        ("--model colours --mean 1,2", "does not fit"),
        ("--model colours --mean 1;2;3", "numbers with commas"),
        ("--model colours --scale 1,2,3", "one number"),
        ("--model colours --resize 4", "cannot crop"),
        ("--model colours --labels colours/model.json", "1 labels"),
        ("--model microsoft/resnet50", "microsoft/resnet-50"),
        ("--model .", "no model.json"),
        ("--top 0", "above 0"),
    ],
)
def test_refusals(command, colours, paint, options, reason):
    paint("a.png", "red")
    assert reason in command(f"classify a.png {options}", status=1).err


def test_a_missing_picture_is_noticed_before_any_download(command):
    assert command("classify no.jpg", status=1).err == "demitasse: there are no pictures at no.jpg\n"
