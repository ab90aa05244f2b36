import json
import os
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from demitasse import caffe, models
from demitasse.apps.box_files import read_boxes
from demitasse.apps.boxes import average_precision, outlines, overlaps, suppress
from demitasse.apps.detect import Detector, propose
from demitasse.apps.preprocessing import Preprocessing
from helpers import ROOT, refused, write

clothes = runpy.run_path(str(ROOT / "examples/applications/clothes.py"))


def pixels(box):
    return {(x, y) for x in range(box[0], box[2] + 1) for y in range(box[1], box[3] + 1)}


@pytest.mark.parametrize("seed", range(5))
def test_overlaps_and_suppression_against_counting_pixels(seed):
    random = np.random.default_rng(seed)
    boxes, scores = np.sort(random.integers(12, size=(25, 2, 2)), axis=1).reshape(-1, 4), random.random(25)
    shares = np.array([[len(a & b) / len(a | b) for b in map(pixels, boxes)] for a in map(pixels, boxes)])
    np.testing.assert_allclose(overlaps(boxes, boxes), shares)
    kept = suppress(outlines(boxes), scores, 0.3)
    for index in range(25):
        assert (index in kept) == all(shares[index, other] <= 0.3 for other in kept if scores[other] > scores[index])


@pytest.mark.parametrize("of_smaller", [False, True])
def test_suppression_of_more_boxes_than_one_table_holds(of_smaller):
    generator = np.random.default_rng(0)
    corners, scores, kept = generator.random((600, 2)) * 10, generator.random(600), []
    for index in np.argsort(-scores):
        shared = (1 - abs(corners[kept] - corners[index])).clip(0).prod(1)
        kept += [index] * int((shared / (1 if of_smaller else 2 - shared) <= 0.4).all())
    assert suppress(np.c_[corners, corners + 1], scores, 0.4, of_smaller).tolist() == kept


def test_average_precision():
    first, second, missed = boxes = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]])
    found = [(0.9, "a", first), (0.8, "a", first), (0.7, "b", missed), (0.6, "a", second)]
    assert average_precision(found, {"a": boxes, "b": boxes[:0]}) == pytest.approx((1 + 2 / 4) / 3)
    assert average_precision([], {"a": boxes}) == 0


def test_boxes_as_a_spreadsheet_saves_them(folder):
    write("a.csv", '\ufeffFilename,width,Class,xmin,ymin,xmax,ymax\r\n"a, b.jpg",9, cat,1,2,3.5,4\r\n,,\r\nc.jpg\r\n')
    found = {name: (boxes.tolist(), labels) for name, (boxes, labels) in read_boxes("a.csv", True).items()}
    assert found == {"a, b.jpg": ([[1, 2, 3.5, 4]], ["cat"]), "c.jpg": ([], [])}
    assert list(read_boxes(write("a.csv", "filename;xmin;ymin;xmax;ymax\na,b.jpg;1;2;3;4\n"), False)) == ["a,b.jpg"]
    with refused("a.csv:2", "xmin below xmax"):
        read_boxes(write("a.csv", "filename,xmin,ymin,xmax,ymax\na.jpg,5,1,2,3\n"), False)
    with refused('lacks "label"'):
        read_boxes("a.csv", True)


@pytest.mark.parametrize("box", [(150, 80, 300, 220), (0, 0, 120, 299)])
def test_windows_are_warped_as_in_training(colours, photos, box):
    photos["cat"].save("cat.png")
    write("windows.txt", f"# 0\ncat.png\n3\n300\n451\n1\n0 0 {' '.join(map(str, box))}\n")
    data = models.windows("windows.txt", 1, "test", 16, crop_size=227, mean_value=[104, 117, 123])
    data.window_data_param.fg_fraction = 0
    expected = caffe.Net(write("net.prototxt", f"layer {{ {data} }}"), caffe.TEST).forward()["data"]
    steps = Preprocessing((3, 227, 227), (104, 117, 123))
    warped = Detector(replace(colours, preprocessing=steps, context=16)).warp(photos["cat"], np.array(box))
    assert abs(steps.normalized([warped]) - expected).mean() < 2  # the layer rounds its padding to whole pixels


@pytest.fixture
def scene(folder):
    scene = Image.new("RGB", (1500, 900), (90, 90, 90))
    scene.paste("red", (150, 300, 450, 600))
    scene.paste("blue", (900, 150, 1350, 450))
    scene.save("scene.png")
    return scene


def test_selective_search_proposes_the_objects(scene):
    objects = np.array([[150, 300, 449, 599], [900, 150, 1349, 449]])
    assert overlaps(objects, propose(scene)).max(axis=1).min() > 0.9
    assert propose(Image.new("RGB", (1, 1))).shape == (0, 4)


def test_a_users_windows(command, colours, scene):
    rows = ["150,300,449,599", "100,250,449,599", "900,150,1349,449", "0,700,100,800"]
    write("windows.csv", "filename,xmin,ymin,xmax,ymax\n" + "".join(f"scene.png,{row}\n" for row in rows))
    objects = json.loads(command("detect --windows windows.csv --model colours --json -o drawn").out)["objects"]
    assert sorted((one["label"], one["box"]) for one in objects) == [
        ("blue", [900, 150, 1349, 449]),
        ("red", [150, 300, 449, 599]),
    ]
    changed = abs(np.asarray(Image.open("drawn/0000_scene.jpg"), int) - np.asarray(scene)).max(axis=2) > 40
    assert changed[300, 902] and not changed[300, 1100]
    assert "already exists" in command("detect scene.png --model colours -o drawn", status=1).err


def test_a_window_outside_its_picture(command, colours, scene):
    write("windows.csv", "filename,xmin,ymin,xmax,ymax\nscene.png,1600,0,1700,50\n")
    assert "outside the picture" in command("detect --windows windows.csv --model colours", status=1).err


def test_a_detector_from_real_weights_finds_held_out_objects(command, folder, resnet18):
    if not clothes["DEBIAN"].exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    clothes["write_scenes"](clothes["DEBIAN"], folder / "scenes", 26, ("sneaker", "trouser"), 96)
    options = "--model timm/resnet18.a1_in1k --size 64 --batch 16 --iterations 50"
    out = command(f"finetune_detector scenes/boxes.csv -o detector {options}").out
    assert float(re.search(r"precision on 5 held-out pictures: (\S+)%", out)[1]) > 70
    assert 'type: "WindowData"' in Path("detector/train.prototxt").read_text()

    path = Path("detector/held_out.txt").read_text().splitlines()[0]
    best = json.loads(command("detect --model detector --json", path).out)["objects"][0]
    boxes, labels = read_boxes("scenes/boxes.csv", True)[os.path.normpath(path)]
    (shares,) = overlaps(np.array([best["box"]]), boxes)
    assert shares.max() > 0.5 and labels[shares.argmax()] == best["label"]
