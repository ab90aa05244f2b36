"""Small data sets of picture files, made from Fashion-MNIST (Zalando Research, MIT licence)."""

import csv
import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
BUILD = Path(__file__).resolve().parents[2] / "build/examples"
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]


def read(data: Path) -> dict[str, np.ndarray]:
    """The test set's 28x28 pictures, by class."""
    try:
        pixels, labels = (
            np.frombuffer(gzip.decompress((data / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
            for name, header in (("images-idx3", 16), ("labels-idx1", 8))
        )
    except OSError as error:
        sys.exit(f"{error}; install Debian's dataset-fashion-mnist, or name a folder of its .gz files with --data")
    return {name: pixels.reshape(-1, 28, 28)[labels == label] for label, name in enumerate(CLASSES)}


def write_folders(data: Path, folder: Path, count: int) -> None:
    """A folder of `count` pictures for each class."""
    for name, pictures in read(data).items():
        (folder / name).mkdir(parents=True)
        for index, pixels in enumerate(pictures[:count]):
            Image.fromarray(pixels).save(folder / name / f"{index:04}.png")


def write_scenes(data: Path, folder: Path, count: int, classes=("bag", "sneaker", "trouser"), side: int = 160) -> None:
    """Pictures of two dyed items each on a mottled ground, and boxes.csv. No item is used twice."""
    random, unused = np.random.default_rng(0), {name: iter(pictures) for name, pictures in read(data).items()}
    rows = [("filename", "label", "xmin", "ymin", "xmax", "ymax")]
    folder.mkdir(parents=True)
    for index in range(count):
        scene = Image.fromarray(random.integers(20, 110, (4, 4, 3), np.uint8)).resize((side, side))
        for half in range(2):
            name, size = random.choice(classes), int(random.integers(side // 4, side // 2))
            item = Image.fromarray(next(unused[name])).resize((size, size), Image.Resampling.BILINEAR)
            corner = np.array([half * side // 2 + random.integers(side // 2 - size), random.integers(side - size)])
            outline = item.point(lambda value: 255 * (value > 24))
            dyed = (0.5 + np.asarray(item)[..., None] / 510) * random.integers(170, 256, 3)
            scene.paste(Image.fromarray(dyed.astype(np.uint8)), tuple(corner), outline)
            rows.append((f"{index:03}.png", name, *(np.tile(corner, 2) + outline.getbbox() - [0, 0, 1, 1])))
        scene.save(folder / f"{index:03}.png")
    with open(folder / "boxes.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
