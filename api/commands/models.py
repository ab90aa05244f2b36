"""list the pretrained reference models, or get one

examples:
  demitasse models list
  demitasse models get timm/resnet18.a1_in1k
  demitasse models get bvlc_googlenet --mirror file:///mnt/models
  demitasse models get bvlc_alexnet --no-weights -o alexnet

`get` prints the folder, which has the net, its weights, labels and preprocessing, and a training recipe.
"""

import argparse

from demitasse.commands.shared import showing_progress
from demitasse.support.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=["list", "get"], default="list")
    add("name", nargs="?", metavar="NAME", help="the model to get")
    add("--output", "-o", metavar="FOLDER", help="a new folder, instead of the one in the cache")
    add("--no-weights", action="store_true", help="write only the definitions, to --output")
    add("--mirror", metavar="URL", help="where BVLC's NAME.caffemodel files are, instead of on its server")
    add("--labels", metavar="FILE", help="the classes' names, one to a line, instead of those on Hugging Face")


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps import reference

    if arguments.action == "list":
        for name, entry in reference.REFERENCES.items():
            notes = ["default"] * (name == reference.DEFAULT) + ["cached"] * reference.cached_folder(name).exists()
            source = "Hugging Face" if entry.revision else "BVLC"
            line = f"{name:30}{entry.model.name:11}{entry.megabytes:4} MB  {source:14}{entry.licence:14}"
            print((line + ", ".join(notes)).rstrip())
        return
    if not arguments.name:
        raise Error("name the model to get; `demitasse models list` names them")
    if arguments.no_weights and not arguments.output:
        raise Error("--no-weights needs a folder to write to; give --output")
    mirror = arguments.mirror or reference.BVLC
    with showing_progress("Downloading") as progress:
        if folder := arguments.output:
            reference.write(arguments.name, folder, not arguments.no_weights, mirror, arguments.labels, progress)
        else:
            folder = reference.get(arguments.name, mirror, arguments.labels, progress)
    print(folder)
