"""What the commands that work on pictures share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from demitasse.commands.arrays import read_numbers
from demitasse.commands.shared import add_threads_option, showing_progress
from demitasse.support.errors import Error, printable

if TYPE_CHECKING:
    from demitasse.apps.image_model import ImageModel
    from demitasse.apps.streams import Report


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_model_options(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument("--device", default="cpu", help="as for `demitasse compile` (default: cpu)")
    add_threads_option(parser)
    add = parser.add_argument_group("the model").add_argument
    kinds = "a name from `demitasse models list`, a model's folder, or a deploy prototxt"
    add("--model", "-m", required=required, help=kinds + ("" if required else " (default: the first listed)"))
    add("--weights", "-w", metavar="FILE", help="a prototxt's .caffemodel")
    add("--labels", metavar="FILE", help="the classes' names, one to a line")
    add("--mean", metavar="B,G,R|FILE", help="subtracted from pixels of 0 to 255: numbers, a .binaryproto or a .npy")
    add("--scale", type=_scale, help="what pixels are then multiplied by, such as 1/255")
    add("--order", type=str.upper, choices=["BGR", "RGB"], help="of the channels (a prototxt's default: BGR)")
    add("--resize", type=positive, metavar="SIDE", help="the square to crop from (a prototxt's default: no cropping)")


def _scale(text: str) -> float:
    match read_numbers("scale", text):
        case [float(scale)]:
            return scale
    raise Error(f"--scale {text}: give one number, such as 0.017 or 1/255")


def chosen_model(arguments: argparse.Namespace, needs_weights: bool = True, **more: Any) -> ImageModel:
    from demitasse.apps import reference

    given = {name: getattr(arguments, name) for name in ("weights", "labels", "scale", "order", "resize")} | more
    given["mean"] = read_numbers("mean", arguments.mean) if arguments.mean else None
    changes = {name: value for name, value in given.items() if value is not None}
    name = arguments.model or reference.DEFAULT
    is_new = name in reference.REFERENCES and not reference.cached_folder(name).exists()
    if is_new:
        print(f"Fetching {name} ({reference.REFERENCES[name].megabytes} MB), this once", file=sys.stderr)
    with showing_progress("Downloading") if is_new else nullcontext() as progress:
        model = reference.open_model(name, progress, **changes)
    if needs_weights and model.weights is None:
        raise Error(f"{name}: give its .caffemodel with --weights")
    return model


def score_text(model: ImageModel, score: float) -> str:
    return f"{score:6.1%}" if model.gives_probabilities else f"{score:6.2f}"


@contextmanager
def reporting() -> Iterator[Report]:
    """Say at once what cannot be read, and fail once the rest is done."""
    count = 0

    def report(error: Error) -> None:
        nonlocal count
        count += 1
        print(f"demitasse: {printable(str(error))}", file=sys.stderr)

    yield report
    if count:
        raise Error(f"{count} could not be read, and {'was' if count == 1 else 'were'} left out")
