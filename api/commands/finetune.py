"""teach a pretrained net your classes, from a folder of pictures for each

examples:
  demitasse finetune flowers/ -o flower_model
  demitasse finetune flowers/ -o flower_model --model timm/resnet18.a1_in1k --size 128 --freeze res3b
  demitasse classify rose.jpg --model flower_model

The new folder has the model, its plan, and the prototxts that it was trained with.
"""

import argparse

from demitasse.commands.training_options import add_training_options, training_arguments


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", metavar="FOLDER", help="it has a folder of pictures for each class")
    add_training_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps.finetune import finetune

    with training_arguments(arguments) as options:
        model, right, held_out = finetune(pictures=arguments.pictures, **options)
        print(f"{arguments.output}: a model of {len(model.labels)} classes, with its plan")
        if held_out:
            print(f"Right on {right} of {held_out} held-out pictures ({right / held_out:.1%})")
