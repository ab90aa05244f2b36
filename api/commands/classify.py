"""print the five most likely labels of each picture

examples:
  demitasse classify cat.jpg
  demitasse classify holiday/ --top 1 --json
  demitasse classify cat.jpg --model deploy.prototxt --weights net.caffemodel --mean 104,117,123 --labels labels.txt

The default model is an ImageNet ResNet-50, which is downloaded on first use. A file that cannot be read is reported
and the rest go on; the exit status is then 1.
"""

import argparse
import json
import os

from demitasse.commands.image_options import add_model_options, chosen_model, positive, reporting, score_text
from demitasse.support.errors import Error, printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE", help="files, or folders of them")
    add("--top", type=positive, default=5, metavar="N", help="how many labels (default: 5)")
    add("--ten-crop", action="store_true", help="average over the corners, the centre and their mirror images")
    add("--json", action="store_true", help="print a line of JSON for each picture")
    add_model_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps.classify import Classifier
    from demitasse.apps.photos import find_photos

    if not any(map(os.path.lexists, find_photos(arguments.images))):  # known before anything is downloaded
        raise Error(f"there are no pictures at {', '.join(arguments.images)}")
    model = chosen_model(arguments)
    classifier = Classifier(model, ten_crop=arguments.ten_crop, device=arguments.device, threads=arguments.threads)
    with reporting() as report:
        for path, guesses in classifier.files(arguments.images, arguments.top, report):
            if arguments.json:
                print(json.dumps({"file": path, "top": [guess._asdict() for guess in guesses]}))
            else:
                lines = (f"  {score_text(model, guess.score)}  {printable(guess.label)}" for guess in guesses)
                print(printable(path), *lines, sep="\n")
