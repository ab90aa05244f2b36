"""What the two fine-tuning commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from demitasse.commands.image_options import add_model_options, chosen_model, positive, reporting
from demitasse.commands.shared import showing_progress


def add_training_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", "-o", required=True, metavar="FOLDER", help="a new folder, for the model and its plan")
    add("--iterations", type=positive, metavar="N", help="default: 200")
    add("--batch", type=positive, metavar="N", help="default: 32")
    add("--rate", type=float, help="Adam's first learning rate (default: 0.0003, or 0.001 from scratch)")
    add("--size", type=positive, metavar="SIDE", help="another input size, for a net that ends in global pooling")
    add("--freeze", metavar="LAYER", help="leave the layers up to this one as they are")
    add("--scratch", action="store_true", help="start from random weights")
    add("--no-mirror", action="store_true", help="do not learn from mirror images too, as for text")
    add("--hold-out", type=float, metavar="SHARE", help="of the pictures, to score the result on (default: 0.2)")
    add("--seed", type=int, help="default: 0")
    add_model_options(parser)


@contextmanager
def training_arguments(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """All but the data. On a terminal a bar takes the place of the log, which the folder has too."""
    from demitasse.apps.training import Training
    from demitasse.runtime.log import set_least_level

    given = {field.name: getattr(arguments, field.name) for field in fields(Training)}
    training = Training(**{name: value for name, value in given.items() if value is not None})
    model = chosen_model(arguments, needs_weights=not training.scratch)
    with reporting() as report, showing_progress("Training") as progress:
        if progress:
            set_least_level(1)
        shared = {"model": model, "output": arguments.output, "training": training, "mirror": not arguments.no_mirror}
        yield shared | {"report": report, "progress": progress}
