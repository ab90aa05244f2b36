"""What the face detectors share: resizing a photo, and writing a copy with the faces marked."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def add_photo_arguments(parser):
    parser.add_argument("photo", type=Path)
    parser.add_argument("--output", "-o", type=Path, help="default: PHOTO_faces.png, in this folder")


def resize(image, size):
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def report(arguments, image, boxes, landmarks=()):
    output = arguments.output or Path(f"{arguments.photo.stem}_faces.png")
    if output.exists() and os.path.samefile(output, arguments.photo):
        raise SystemExit(f"{output}: this is the photo itself; choose another file to write")
    photo = Image.fromarray(image)
    draw, line = ImageDraw.Draw(photo), max(photo.size) // 400 + 1
    for left, top, right, bottom, score in boxes.tolist():
        print(f"face at ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f}), score {score:.2f}")
        draw.rectangle([left, top, max(left, right), max(top, bottom)], outline="lime", width=line)
    for x, y in np.reshape(landmarks, (-1, 2)).tolist():
        draw.ellipse([x - line, y - line, x + line, y + line], fill="red")
    photo.save(output)
    print(f"{output}: {len(boxes)} face{'s' * (len(boxes) != 1)}")
