"""Draw boxes around the faces in a photo, with an SSD face detector such as OpenCV's res10.

python examples/faces/detect.py deploy.prototxt res10_300x300_ssd_iter_140000.caffemodel photo.jpg
"""

import argparse

import numpy as np
from photos import add_photo_arguments, report, resize

import demitasse
from demitasse.apps.photos import read_photo


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prototxt")
    parser.add_argument("caffemodel")
    add_photo_arguments(parser)
    add = parser.add_argument
    add(
        "--size", type=int, nargs=2, default=(300, 300), metavar=("W", "H"), help="what the net sees (default: 300 300)"
    )
    add("--mean", type=float, nargs=3, default=(104, 177, 123), metavar=("B", "G", "R"), help="default: res10's")
    add("--threshold", type=float, default=0.7, help="the least score of a face (default: 0.7)")
    arguments = parser.parse_args()

    image = np.asarray(read_photo(arguments.photo))
    pixels = resize(image, tuple(arguments.size))[:, :, ::-1] - np.float32(arguments.mean)  # Caffe's nets take BGR
    net = demitasse.dnn.readNetFromCaffe(arguments.prototxt, arguments.caffemodel)
    net.setInput(pixels.transpose(2, 0, 1)[np.newaxis])
    detections = net.forward()
    if detections.ndim != 4 or detections.shape[3] != 7:
        raise SystemExit(f"{arguments.prototxt}: its last layer is not a DetectionOutput")

    rows = detections[0, 0]  # image, label, score, and a box in fractions of the image
    rows = rows[rows[:, 2] > arguments.threshold]
    height, width, _ = image.shape
    report(arguments, image, np.column_stack([rows[:, 3:] * [width, height, width, height], rows[:, 2]]))


if __name__ == "__main__":
    try:
        main()
    except (demitasse.Error, OSError) as error:
        raise SystemExit(error) from None
