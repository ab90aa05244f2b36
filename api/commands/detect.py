"""find objects in pictures, as R-CNN does

examples:
  demitasse detect street.jpg --model detector -o drawn
  demitasse detect photos/ --model bvlc_reference_rcnn_ilsvrc13 --labels names.txt --json
  demitasse detect --windows windows.csv --model microsoft/resnet-50

It prints each object's score, label, and left, top, right and bottom pixels. `demitasse finetune_detector` makes a
detector. Windows come from selective search, or from a CSV file with the columns filename, xmin, ymin, xmax and ymax.
"""

from __future__ import annotations

import argparse
import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from demitasse.commands.image_options import add_model_options, chosen_model, reporting, score_text
from demitasse.support.errors import Error, printable

if TYPE_CHECKING:
    from PIL.Image import Image

    from demitasse.apps.boxes import Boxes


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE", help="files, or folders of them")
    add("--windows", metavar="FILE.csv", help="the pictures and their windows, instead of IMAGE and selective search")
    add("--output", "-o", metavar="FOLDER", help="a new folder, for the pictures with their boxes drawn")
    add("--threshold", type=float, help="the score to exceed (default: 0.5 for probabilities, else 0)")
    add("--overlap", type=float, default=0.3, help="how much two objects of a class may overlap (default: 0.3)")
    add("--context", type=int, metavar="PIXELS", help="of the net's input, around a window (default: the model's)")
    add("--json", action="store_true", help="print a line of JSON for each picture")
    add_model_options(parser, required=True)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps.box_files import read_boxes
    from demitasse.apps.detect import Detector, drawn, propose, refuse_outside, search_library
    from demitasse.apps.photos import find_photos, read_photo
    from demitasse.apps.streams import loading
    from demitasse.runtime.data.source import naming
    from demitasse.support.files import new_folder

    if bool(arguments.images) == bool(arguments.windows):
        raise Error("give either pictures, or --windows with a file that names them")
    given = read_boxes(arguments.windows, labelled=False) if arguments.windows else {}
    if not (paths := list(given or find_photos(arguments.images))):
        raise Error(f"there are no pictures at {', '.join(arguments.images)}")
    if not given:
        search_library()
    model = chosen_model(arguments, context=arguments.context)
    detector = Detector(model, device=arguments.device, threads=arguments.threads)

    def load(path: str) -> tuple[Image, Boxes]:
        photo = read_photo(path)
        with naming(path):
            refuse_outside(windows := given[path].boxes if given else propose(photo), photo)
        return photo, windows

    with reporting() as report, new_folder(arguments.output) if arguments.output else nullcontext() as folder:
        for index, (path, (photo, windows)) in enumerate(loading(load, paths, report, 2, arguments.threads)):
            found = detector(photo, windows, arguments.threshold, arguments.overlap)
            if arguments.json:
                print(json.dumps({"file": path, "objects": [one._asdict() for one in found]}))
            else:
                lines = [f"  {score_text(model, score)}  {printable(label)}  {box}" for label, score, box in found]
                print(printable(path), *lines or ["  nothing"], sep="\n")
            if folder:
                drawn(photo, found).save(folder / f"{index:04}_{Path(path).stem[:60]}.jpg", quality=90)
