"""draw a net's layers and blobs with Graphviz

examples:
  demitasse draw_net deploy.prototxt net.svg
  demitasse draw_net train_val.prototxt net.png --rankdir TB --phase TRAIN

A .dot file is Graphviz's input, and can be written without it.
"""

import argparse

from demitasse.support.files import refuse_overwriting


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("net", metavar="NET.prototxt", help="the net's definition")
    add("image", metavar="IMAGE", help="the file to write; its extension chooses the format")
    add("--rankdir", type=str.upper, default="LR", help="the direction of flow: LR (the default), RL, TB or BT")
    add("--phase", type=str.upper, choices=["TRAIN", "TEST", "ALL"], default="ALL", help="default: ALL")
    add("--display_lrm", action="store_true", help="show learning rate multipliers")


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.caffe.draw import draw_net_to_file
    from demitasse.caffe.proto import caffe_pb2
    from demitasse.protos.text import read_net

    refuse_overwriting(arguments.image, arguments.net)
    phase = None if arguments.phase == "ALL" else caffe_pb2.Phase.Value(arguments.phase)
    draw_net_to_file(read_net(arguments.net).net, arguments.image, arguments.rankdir, phase, arguments.display_lrm)
