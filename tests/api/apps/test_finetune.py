import json
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import demitasse
from demitasse.apps.photos import read_photo
from demitasse.apps.reference import open_model
from demitasse.protos.weights import read_weights
from helpers import ROOT, assert_close, conv, fully_connected, inputs, layer, model, write

clothes = runpy.run_path(str(ROOT / "examples/applications/clothes.py"))
SMALL = "--model net.prototxt --weights net.caffemodel --mean 128 --scale 0.01 --iterations 30 --batch 8 --rate 0.003"


def test_fine_tuning_real_weights_beats_training_from_scratch(command, folder, resnet18):
    if not clothes["DEBIAN"].exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    clothes["write_folders"](clothes["DEBIAN"], folder / "clothes", 30)
    finetune = "finetune clothes --model timm/resnet18.a1_in1k --size 64 --batch 16 --iterations 40 --hold-out 0.7"
    tuned, scratch = (
        int(re.search(r"Right on (\d+) of 210 held-out", command(f"{finetune} {options}").out)[1])
        for options in ("-o tuned", "-o scratch --scratch")
    )
    assert tuned > max(scratch, 105)


@pytest.fixture
def small(folder, paint):
    for index in range(10):
        paint(f"pets/rôse bud/{index}.png", (150 + 10 * index, 40, 60))
        paint(f"pets/sky/{index}.jpg", (60, 40, 150 + 10 * index))
    features = conv("data", "first", 4, "kernel_size: 3") + layer("ReLU", "first", "first", name="relu")
    head = fully_connected("first", "second", 8) + fully_connected("second", "fc", 7)
    return model(folder, inputs(data=(1, 3, 6, 6)) + features + head)


def test_the_folder_holds_a_model_its_plan_and_its_recipe(command, small):
    assert "Right on 4 of 4 held-out" in command(f"finetune pets -o out --freeze first --resize 8 {SMALL}").out
    assert json.loads(command("classify pets/sky/0.jpg --model out --json").out)["top"][0]["label"] == "sky"

    trained = open_model("out")
    steps = trained.preprocessing
    data = steps.normalized([steps.centre(steps.resized(read_photo("pets/sky/0.jpg")))])
    assert trained.labels == ["rôse bud", "sky"]
    assert_close(demitasse.load("out/model.plan")(data), trained.compile()(data))

    weights = dict(read_weights("out/weights.caffemodel"))
    np.testing.assert_array_equal(weights["first"][0].values, small.weights["first"][0])
    assert not np.array_equal(weights["second"][0].values, small.weights["second"][0])

    command("train -solver out/solver.prototxt -weights net.caffemodel")
    assert Path("out/snapshot_iter_30.caffemodel").read_bytes() == Path("out/weights.caffemodel").read_bytes()


def test_an_unreadable_picture_is_left_out(command, small):
    write("pets/sky/bad.jpg", "")
    assert "bad.jpg" in command(f"finetune pets -o out {SMALL}", status=1).err
    assert Path("out/model.plan").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("pets/sky -o out", "two or more classes"),
        ("pets -o pets", "already exists"),
        ("pets -o out --freeze frist", '"first"'),
        ("pets -o out --hold-out 1", "below 1"),
        ("pets -o out --size 12", 'layer "second" fixes the input at 6x6'),
        ("pets -o out --scratch --freeze first", "cannot be frozen"),
    ],
)
def test_refusals_leave_nothing(command, small, options, reason):
    before = sorted(os.listdir())
    assert reason in command(f"finetune {options} {SMALL}", status=1).err
    assert sorted(os.listdir()) == before
