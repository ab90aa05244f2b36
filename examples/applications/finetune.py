"""Fine-tune an ImageNet ResNet-18 on 20 pictures of each of ten kinds of clothes, and train it from scratch as long."""

import argparse
import shutil
from pathlib import Path

import clothes

from demitasse import caffe
from demitasse.apps.finetune import finetune
from demitasse.apps.reference import open_model
from demitasse.apps.training import Training

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=clothes.DEBIAN, help="a folder with Fashion-MNIST's .gz files")
parser.add_argument("--iterations", type=int, default=60)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

caffe.init_log(1)  # the folder has the log
folder = clothes.BUILD / "finetune"
shutil.rmtree(folder, ignore_errors=True)
clothes.write_folders(arguments.data, folder / "pictures", 100)
model = open_model("timm/resnet18.a1_in1k")
for name in ("pretrained", "scratch"):
    training = Training(arguments.iterations, 16, size=64, scratch=name == "scratch", hold_out=0.8, seed=arguments.seed)
    _, right, held_out = finetune(model, folder / "pictures", folder / name, training)
    print(f"{name}: right on {right} of {held_out} held-out pictures ({right / held_out:.1%})")
