"""average the images in a database, for a mean_file or mean_value

examples:
  demitasse compute_image_mean train_lmdb mean.binaryproto
  demitasse compute_image_mean --backend leveldb train_leveldb

It prints the mean of each channel.
"""

import argparse
import os

from demitasse.commands.databases import add_backend_option
from demitasse.commands.shared import showing_progress
from demitasse.support.errors import Error
from demitasse.support.files import refuse_overwriting, replacing
from demitasse.support.sizes import shape_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("database", metavar="DB")
    parser.add_argument("output", nargs="?", metavar="OUT.binaryproto", help="where to write the mean image")
    add_backend_option(parser)


def execute(arguments: argparse.Namespace) -> None:
    from contextlib import closing

    import numpy as np

    from demitasse.protos.schema import message_class
    from demitasse.runtime.data.databases import Database
    from demitasse.runtime.data.transform import record_values
    from demitasse.runtime.log import log

    count, total = 0, np.zeros((0, 0, 0))  # in single precision, sums of more than 65,000 pixels would be rounded
    with closing(Database(arguments.database, arguments.backend)) as database, showing_progress("Averaging"):
        if arguments.output:
            refuse_overwriting(arguments.output, *(file.path for file in os.scandir(arguments.database)))
        for key, record in database.items():
            try:
                values = record_values(record)[0]
                if not count:
                    total = np.zeros_like(values, np.float64)
                if values.shape != total.shape:
                    raise Error(f"it is {shape_text(values.shape)}, but those before it are {shape_text(total.shape)}")
            except Error as error:
                raise Error(f"{database.record_name(key)}: {error}") from None
            total += values
            count += 1
    log.info(f"Processed {count} files.")
    mean = total / count
    if arguments.output:
        sizes = dict(zip(("num", "channels", "height", "width"), (1, *mean.shape), strict=True))
        with replacing(arguments.output) as file:
            file.write(message_class("caffe.BlobProto")(data=mean.ravel().tolist(), **sizes).SerializeToString())
    log.info(f"Number of channels: {len(mean)}")
    for channel, plane in enumerate(mean):
        log.info(f"mean_value channel [{channel}]: {plane.mean():g}")
