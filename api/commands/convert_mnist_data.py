"""Caffe's name for `import_dataset mnist`

example:
  demitasse convert_mnist_data train-images-idx3-ubyte train-labels-idx1-ubyte mnist_train_lmdb --backend=lmdb
"""

import argparse

from demitasse.commands import import_dataset
from demitasse.commands.databases import add_backend_option


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES")
    parser.add_argument("labels", metavar="LABELS")
    parser.add_argument("database", metavar="DB", help="the database to make; it must not exist")
    add_backend_option(parser)


def execute(arguments: argparse.Namespace) -> None:
    arguments.format, arguments.files = "mnist", [arguments.images, arguments.labels]
    import_dataset.execute(arguments)
