"""Plot an ImageNet net's features of pictures in two dimensions, coloured by class. It was never taught the classes."""

import argparse
import shutil
from pathlib import Path

import clothes
import numpy as np
from matplotlib.figure import Figure

from demitasse.apps.features import extract
from demitasse.apps.reference import open_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pictures", nargs="?", type=Path, help="it has a folder for each class (default: some clothes)")
parser.add_argument("--data", type=Path, default=clothes.DEBIAN, help="a folder with Fashion-MNIST's .gz files")
parser.add_argument("--output", "-o", type=Path, default=clothes.BUILD / "embedding.png")
arguments = parser.parse_args()

if not (pictures := arguments.pictures):
    shutil.rmtree(pictures := clothes.BUILD / "embedding", ignore_errors=True)
    clothes.write_folders(arguments.data, pictures, 40)
batches = list(extract(open_model("timm/resnet18.a1_in1k"), [pictures], ["pool5"]))
classes = np.array([Path(item.name).parent.name for batch in batches for item in batch.items])
features = np.concatenate([batch.blobs["pool5"] for batch in batches]).reshape(len(classes), -1)

features /= np.linalg.norm(features, axis=1, keepdims=True)
likeness = features @ features.T
np.fill_diagonal(likeness, -1)
print(f"Nearest neighbour in the same class: {np.mean(classes[likeness.argmax(axis=1)] == classes):.1%}")

components, strengths, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
points = components[:, :2] * strengths[:2]
figure = Figure((8, 6), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "first principal component", "ylabel": "second"})
for name in np.unique(classes):
    axes.scatter(*points[classes == name].T, s=14, label=name)
figure.legend(loc="outside right upper")
arguments.output.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.output)
print(f"Drew {arguments.output}")
