"""make a database from a list of image files

examples:
  demitasse convert_imageset --resize_height 256 --resize_width 256 --shuffle photos/ train.txt train_lmdb
  demitasse convert_imageset --encoded --backend leveldb photos/ train.txt train_leveldb

Each line of the list is a file and its label, such as `cats/tom.jpg 7`. An unreadable image is reported and left out.
"""

import argparse
import os
import random
from collections.abc import Iterator
from functools import partial

from demitasse.commands.databases import add_backend_option
from demitasse.commands.shared import showing_progress
from demitasse.support.errors import Error
from demitasse.support.files import read_bytes
from demitasse.support.sizes import shape_text

_Converted = tuple[bytes, tuple[int, ...]] | Error  # a record and its image's shape, or why there is none
_IMAGES_PER_CORE = 32  # in memory at a time


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", metavar="ROOT/", help="put before each file's name, just as it is written")
    add("list", metavar="LIST")
    add("database", metavar="DB", help="the database to make; it must not exist")
    add_backend_option(parser)
    add("--gray", action="store_true", help="store one channel, not three")
    add("--shuffle", action="store_true", help="store the images in a random order")
    add("--seed", type=int, default=0, help="of that order (default: 0)")
    add("--resize_height", type=int, default=0, metavar="N")
    add("--resize_width", type=int, default=0, metavar="N")
    add("--check_size", action="store_true", help="refuse images of different sizes")
    add("--encoded", action="store_true", help="store compressed images, each in its file's format")
    add("--encode_type", default="", metavar="TYPE", help="store compressed images in this format: jpg, png, ...")


def _convert(arguments: argparse.Namespace, entry: tuple[str, int]) -> _Converted:
    import numpy as np

    from demitasse.protos.datum import encode_datum, encode_file_datum
    from demitasse.runtime.data.images import decode_image, encode_image, encoding_named, read_image
    from demitasse.runtime.data.source import naming

    path, label = arguments.root + entry[0], entry[1]
    try:
        image = read_image(path, not arguments.gray)
    except Error as error:
        return error
    if arguments.resize:
        image = arguments.resize(image)
    if not (arguments.encoded or arguments.encode_type):
        return encode_datum(image, label), image.shape
    own = os.path.splitext(path)[1][1:]
    wanted = arguments.encode_type or own
    with naming(path):
        if not arguments.resize and own.lower() in (wanted.lower(), encoding_named(wanted).lower()):
            # Compressing again loses detail, so it is done only for the sake of what was asked.
            file = read_bytes(path)
            if not (arguments.gray or arguments.encode_type) or np.array_equal(decode_image(file, None), image):
                return encode_file_datum(file, label), image.shape
        return encode_file_datum(encode_image(image, wanted), label), image.shape


def _convert_all(arguments: argparse.Namespace, entries: list[tuple[str, int]]) -> Iterator[_Converted]:
    from concurrent.futures import ThreadPoolExecutor

    from demitasse.runtime.machine import usable_cores

    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        for start in range(0, len(entries), cores * _IMAGES_PER_CORE):
            yield from pool.map(partial(_convert, arguments), entries[start : start + cores * _IMAGES_PER_CORE])


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.data.databases import new_database
    from demitasse.runtime.data.images import encoding_named
    from demitasse.runtime.data.lists import read_image_list
    from demitasse.runtime.log import log

    height, width, arguments.resize = arguments.resize_height, arguments.resize_width, None
    if (height > 0) != (width > 0):
        raise Error("give both --resize_height and --resize_width, or neither")
    if height > 0:
        from demitasse.compiler.data import data_kernels

        arguments.resize = partial(data_kernels().resize, height=height, width=width)
    if arguments.encode_type:
        encoding_named(arguments.encode_type)
    entries = read_image_list(arguments.list)
    if arguments.shuffle:
        random.Random(arguments.seed).shuffle(entries)
    count, first_shape = 0, None
    with new_database(arguments.database, arguments.backend) as database, showing_progress("Converting") as progress:
        log.info(f"A total of {len(entries)} images.")
        for index, converted in enumerate(_convert_all(arguments, entries)):
            if isinstance(converted, Error):
                log.warning(f"Left out {converted}")
                continue
            (record, shape), name = converted, entries[index][0]
            first_shape = first_shape or shape
            if arguments.check_size and shape != first_shape:
                sizes = f"{shape_text(shape)}, but the images before it are {shape_text(first_shape)}"
                raise Error(f"{arguments.root}{name}: it is {sizes}")
            database.put(f"{index:08}_{name}", record)
            count += 1
            if progress:
                progress(index, len(entries))
        if not count:
            hint = "" if arguments.root.endswith(os.sep) else f"; should the root end with {os.sep}?"
            raise Error(f"{arguments.list}: none of its images can be read{hint}")
    log.info(f"Processed {count} files." + (f" Left out {len(entries) - count}." if count < len(entries) else ""))
