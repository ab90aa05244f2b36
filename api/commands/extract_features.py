"""write some of a net's blobs for its data to databases, as Caffe's extract_features does

examples:
  demitasse extract_features net.caffemodel val.prototxt fc7,prob features_lmdb,probs_lmdb 10 lmdb
"""

import argparse
from contextlib import ExitStack

from demitasse.commands.caffe_flags import comma_list, load_all_weights
from demitasse.support.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", metavar="WEIGHTS", help="a .caffemodel")
    add("net", metavar="NET.prototxt", help="a net with a data layer")
    add("blobs", type=comma_list, metavar="BLOB,...")
    add("databases", type=comma_list, metavar="DATABASE,...", help="one new database for each blob")
    add("batches", type=int, metavar="BATCHES")
    add("backend", choices=["lmdb", "leveldb"])
    add("device", nargs="*", metavar="DEVICE", help="CPU (the default), or GPU and perhaps its number")


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.caffe.net import TEST, Net
    from demitasse.caffe.settings import set_device, set_mode_gpu
    from demitasse.protos.datum import encode_datum
    from demitasse.runtime.data.databases import new_database
    from demitasse.runtime.log import log

    match arguments.device:
        case ["GPU", *number] if len(number) <= 1 and all(map(str.isdecimal, number)):
            set_device(int(number[0]) if number else 0)
            set_mode_gpu()
        case words if words[:1] not in ([], ["CPU"]):
            raise Error(f"the device is {' '.join(words)} but must be CPU, GPU, or GPU and a number")
    if len(arguments.blobs) != len(set(arguments.databases)):
        raise Error(
            f"there are {len(arguments.blobs)} blobs but {len(set(arguments.databases))} databases; give one each"
        )
    net = Net(arguments.net, TEST)
    load_all_weights(net, arguments.weights)
    counts = [0] * len(arguments.blobs)
    with ExitStack() as stack:
        databases = [stack.enter_context(new_database(path, arguments.backend)) for path in arguments.databases]
        for _ in range(arguments.batches):
            outputs = net.forward(blobs=arguments.blobs)
            for index, (name, database) in enumerate(zip(arguments.blobs, databases, strict=True)):
                blob = net.blobs[name]
                for item in outputs[name].reshape(blob.num, blob.channels, blob.height, blob.width):
                    database.put(b"%010d" % counts[index], encode_datum(item))
                    counts[index] += 1
    for name, count in zip(arguments.blobs, counts, strict=True):
        log.info(f"Extracted features of {count} query images for feature blob {name}")
