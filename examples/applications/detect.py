"""Fine-tune an R-CNN detector on made-up scenes of bags, sneakers and trousers, and draw what it finds in new ones."""

import argparse
import shutil
from pathlib import Path

import clothes

from demitasse import caffe
from demitasse.apps.detect import Detector, drawn
from demitasse.apps.finetune_detector import finetune_detector
from demitasse.apps.photos import read_photo
from demitasse.apps.reference import open_model
from demitasse.apps.training import Training

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=clothes.DEBIAN, help="a folder with Fashion-MNIST's .gz files")
parser.add_argument("--iterations", type=int, default=100)
arguments = parser.parse_args()

caffe.init_log(1)  # the folder has the log
folder = clothes.BUILD / "detect"
shutil.rmtree(folder, ignore_errors=True)
clothes.write_scenes(arguments.data, folder / "scenes", 90)
training = Training(arguments.iterations, size=64, hold_out=1 / 3)
start = open_model("timm/resnet18.a1_in1k")
model, precisions, held_out = finetune_detector(start, folder / "scenes/boxes.csv", folder / "detector", training)
for label, precision in precisions.items():
    print(f"{label}: average precision {precision:.1%} on {held_out} held-out scenes")

detector = Detector(model)
for path in map(Path, (folder / "detector/held_out.txt").read_text().splitlines()[:4]):
    photo = read_photo(path)
    drawn(photo, detector(photo)).save(folder / path.name)
    print(f"Drew {folder / path.name}")
