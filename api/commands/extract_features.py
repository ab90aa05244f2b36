"""write some of a net's blobs for its data to databases, as Caffe's extract_features does

examples:
  demitasse extract_features net.caffemodel val.prototxt fc7,prob features_lmdb,probs_lmdb 10 lmdb
  mpiexec -n 4 demitasse extract_features net.caffemodel val.prototxt fc7 features_lmdb 1000 lmdb

Under an MPI launcher the ranks share out the batches, and the first writes the databases that one process would.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING

from demitasse.commands.caffe_flags import load_all_weights
from demitasse.commands.shared import comma_list
from demitasse.support.errors import Error

if TYPE_CHECKING:
    from demitasse.caffe.net import Net
    from demitasse.runtime.team import Team


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("weights", metavar="WEIGHTS", help="a .caffemodel")
    add("net", metavar="NET.prototxt", help="a net with a data layer")
    add("blobs", type=comma_list, metavar="BLOB,...")
    add("databases", type=comma_list, metavar="DATABASE,...", help="one new database for each blob")
    add("batches", type=int, metavar="BATCHES")
    add("backend", choices=["lmdb", "leveldb"])
    add("device", nargs="*", metavar="DEVICE", help="CPU (the default), or GPU and perhaps its number")


def _device(words: list[str]) -> str:
    match words:
        case ["GPU", *number] if len(number) <= 1 and all(map(str.isdecimal, number)):
            return ":".join(["cuda", *number])
        case [] | ["CPU", *_]:
            return "cpu"
    raise Error(f"the device is {' '.join(words)} but must be CPU, GPU, or GPU and a number")


def _open_net(arguments: argparse.Namespace, team: Team) -> Net:
    from demitasse.caffe.net import Net
    from demitasse.caffe.peers import share_out_batches
    from demitasse.caffe.settings import new_generator
    from demitasse.compiler.definition import define
    from demitasse.compiler.options import choose_options
    from demitasse.protos.text import read_net

    options = choose_options(None, team.threads(None), team.device(_device(arguments.device)))
    generator = team.gather(new_generator())[0]  # so that all shuffle alike
    net = Net._of(define(read_net(arguments.net), "TEST"), generator, options)
    load_all_weights(net, arguments.weights)
    if team.size > 1:
        share_out_batches(net._store, team)
    return net


def _records(net: Net, blobs: Sequence[str]) -> Iterator[tuple[int, bytes]]:
    """Those of the next batch, each with its blob's place in the list."""
    from demitasse.protos.datum import encode_datum

    outputs = net.forward(blobs=blobs)
    for index, name in enumerate(blobs):
        blob = net.blobs[name]
        for item in outputs[name].reshape(blob.num, blob.channels, blob.height, blob.width):
            yield index, encode_datum(item)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.data.databases import new_database
    from demitasse.runtime.launch import current_team
    from demitasse.runtime.log import log

    blobs, paths, counts = arguments.blobs, arguments.databases, [0] * len(arguments.blobs)
    if not len(blobs) == len(paths) == len(set(paths)):
        raise Error(f"there are {len(blobs)} blobs but {len(set(paths))} databases; give one each")
    team = current_team()
    with team.failing_together(), ExitStack() as stack:
        net = _open_net(arguments, team)
        databases = [stack.enter_context(new_database(path, arguments.backend)) for path in paths if team.leads]
        for first in range(0, arguments.batches, team.size):
            shares = team.gather(list(_records(net, blobs)) if first + team.rank < arguments.batches else [])
            for index, record in chain(*shares) if team.leads else ():
                databases[index].put(b"%010d" % counts[index], record)
                counts[index] += 1
    for name, count in zip(blobs, counts, strict=True):
        log.info(f"Extracted features of {count} query images for feature blob {name}")
