"""teach a pretrained net to find your objects, as R-CNN does

examples:
  demitasse finetune_detector boxes.csv -o detector --model timm/resnet18.a1_in1k --size 96
  demitasse detect street.jpg --model detector -o drawn

The CSV file's first line names the columns filename, label, xmin, ymin, xmax and ymax. Filenames are relative to it,
and edges are pixels of the upright picture. Mark every object; a row with only a filename is a picture without any.
"""

import argparse

from demitasse.commands.training_options import add_training_options, training_arguments
from demitasse.support.errors import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("boxes", metavar="BOXES.csv", help="a row for each object")
    add_training_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps.finetune_detector import finetune_detector

    with training_arguments(arguments) as options:
        model, precisions, held_out = finetune_detector(boxes=arguments.boxes, **options)
        print(f"{arguments.output}: a detector of {len(model.labels) - 1} classes, with its plan")
        if precisions:
            mean = sum(precisions.values()) / len(precisions)
            print(f"Mean average precision on {held_out} held-out pictures: {mean:.1%}")
            print(*(f"  {precision:6.1%}  {printable(label)}" for label, precision in precisions.items()), sep="\n")
