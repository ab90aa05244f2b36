"""What the upgrade commands share."""

import argparse
from collections.abc import Callable
from typing import Any

from demitasse.support.files import replacing


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="IN", help="the file to read, in any of Caffe's generations")
    parser.add_argument("new", metavar="OUT", help="the file to write")


def rewrite(arguments: argparse.Namespace, read: Callable[[str], Any], binary: bool = False) -> None:
    from google.protobuf.text_format import MessageToString

    message = read(arguments.old)
    with replacing(arguments.new) as file:
        file.write(message.SerializeToString() if binary else MessageToString(message, as_utf8=True).encode())
