"""make a database from MNIST-style or CIFAR files

examples:
  demitasse import_dataset mnist train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz train_lmdb
  demitasse import_dataset cifar10 data_batch_*.bin train_lmdb
  demitasse import_dataset cifar100 train.bin train_leveldb --backend leveldb

Files may be gzipped. `mnist` reads any pair of idx files, such as Fashion-MNIST's.
"""

import argparse

from demitasse.commands.databases import add_backend_option
from demitasse.support.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", type=str.lower, choices=["mnist", "cifar10", "cifar100"])
    parser.add_argument("files", nargs="+", metavar="FILE", help="images and labels, or CIFAR's .bin files")
    parser.add_argument("database", metavar="DB", help="the database to make; it must not exist")
    add_backend_option(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.data.datasets import read_cifar, read_mnist, write_dataset
    from demitasse.runtime.log import log

    if arguments.format != "mnist":
        dataset, digits = read_cifar(arguments.files, int(arguments.format.removeprefix("cifar"))), 5
    elif len(arguments.files) == 2:
        dataset, digits = read_mnist(*arguments.files), 8
    else:
        raise Error("mnist takes three paths: the images, their labels and the database to make")
    log.info(write_dataset(dataset, arguments.database, arguments.backend, digits))
