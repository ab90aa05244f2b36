"""The options that build preprocessing into a net."""

from __future__ import annotations

import argparse

import demitasse
from demitasse.commands.arrays import read_numbers
from demitasse.support.errors import Error


def add_pixel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("built-in preprocessing", "The net sees (pixel - mean) * scale.").add_argument
    add(
        "--pixels",
        action="append",
        default=[],
        metavar="INPUT",
        help="have this input take uint8 images, batch x height x width x channels; may be repeated",
    )
    add("--mean", metavar="M,...", help="a number, one for each of the net's channels, or a .binaryproto or .npy file")
    add("--scale", metavar="S,...", help="the same; a fraction such as 1/255 is a number")
    add("--reverse-channels", action="store_true", help="the images are RGB and the net wants BGR, or the reverse")


def chosen_pixels(arguments: argparse.Namespace) -> dict[str, demitasse.Pixels]:
    given = {option: text for option in ("mean", "scale") if (text := getattr(arguments, option)) is not None}
    if (given or arguments.reverse_channels) and not arguments.pixels:
        raise Error(
            "--mean, --scale and --reverse-channels need --pixels INPUT, which has that input take uint8 images"
        )
    numbers = {option: read_numbers(option, text) for option, text in given.items()}
    return {name: demitasse.Pixels(**numbers, reverse_channels=arguments.reverse_channels) for name in arguments.pixels}
