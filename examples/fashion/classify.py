"""Compile a small trained net, show its memory plan, and classify ten pictures of clothes."""

from pathlib import Path

import numpy as np
from PIL import Image

import demitasse

HERE = Path(__file__).resolve().parent
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]

net = demitasse.compile(HERE / "compact.prototxt", weights=HERE / "compact.caffemodel")
print(net.memory)

paths = sorted(HERE.glob("pictures/*.png"))  # each is named NUMBER_LABEL.png
pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
probabilities = net(data=pixels[:, np.newaxis] / 256)["prob"]

print(f"\n{'picture':22}{'predicted':18}true")
for path, row in zip(paths, probabilities, strict=True):
    print(f"{path.name:22}{CLASSES[row.argmax()]:11}{row.max():4.0%}   {path.stem.partition('_')[2]}")
