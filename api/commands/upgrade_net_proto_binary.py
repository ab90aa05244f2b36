"""rewrite an old .caffemodel in the current format

example:
  demitasse upgrade_net_proto_binary old.caffemodel new.caffemodel
"""

import argparse
from typing import Any

from demitasse.commands.upgrading import add_files, rewrite
from demitasse.support.files import read_bytes

configure = add_files


def _read(path: str) -> Any:
    from demitasse.protos.text import net_file
    from demitasse.protos.weights import decode

    net = decode(read_bytes(path), "caffe.NetParameter", path)
    if not (net.input_dim or net.input_shape):  # old versions saved the inputs' names without their shapes
        net.ClearField("input")
    return net_file(net, path).net


def execute(arguments: argparse.Namespace) -> None:
    rewrite(arguments, _read, binary=True)
