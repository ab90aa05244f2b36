"""Mark the faces in a photo, and their eyes, noses and mouths, with the three nets of MTCNN.

python examples/faces/mtcnn.py det1.prototxt det2.prototxt det3.prototxt photo.jpg

Each net's weights lie beside it, as det1.caffemodel and so on.
"""

import argparse
from pathlib import Path

import numpy as np
from cascade import find_faces
from photos import add_photo_arguments, report, resize

import demitasse
from demitasse.apps.photos import read_photo


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("pnet", "rnet", "onet"):
        parser.add_argument(name, type=Path)
    add_photo_arguments(parser)
    parser.add_argument("--smallest", type=int, default=20, help="the smallest face, in pixels (default: 20)")
    arguments = parser.parse_args()
    if arguments.smallest < 12:
        parser.error("--smallest must be at least 12, the size that the first net sees")

    paths = (arguments.pnet, arguments.rnet, arguments.onet)
    nets = [demitasse.dnn.readNetFromCaffe(path, path.with_suffix(".caffemodel")) for path in paths]
    image = np.asarray(read_photo(arguments.photo))
    report(arguments, image, *find_faces(nets, image, resize, arguments.smallest))


if __name__ == "__main__":
    try:
        main()
    except (demitasse.Error, OSError) as error:
        raise SystemExit(error) from None
