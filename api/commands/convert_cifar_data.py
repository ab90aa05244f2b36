"""make CIFAR-10's training and test databases, under Caffe's names for them

example:
  demitasse convert_cifar_data cifar-10-batches-bin examples/cifar10 lmdb

That writes cifar10_train_lmdb and cifar10_test_lmdb in examples/cifar10.
"""

import argparse
import os

from demitasse.commands.databases import BACKENDS
from demitasse.support.files import refuse_existing

_FILES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT_FOLDER", help="holds data_batch_1.bin to 5, and test_batch.bin")
    parser.add_argument("output", metavar="OUTPUT_FOLDER")
    parser.add_argument("backend", type=str.lower, choices=BACKENDS)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.data.datasets import read_cifar, write_dataset
    from demitasse.runtime.log import log

    datasets = {}
    for part, names in _FILES.items():  # check both before writing either
        path = os.path.join(arguments.output, f"cifar10_{part}_{arguments.backend}")
        refuse_existing(path)
        datasets[path] = read_cifar([os.path.join(arguments.input, name) for name in names], 10)
    for path, dataset in datasets.items():
        log.info(write_dataset(dataset, path, arguments.backend, 5))
