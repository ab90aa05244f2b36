"""rewrite an old net definition in the current format

example:
  demitasse upgrade_net_proto_text old.prototxt new.prototxt
"""

import argparse

from demitasse.commands.upgrading import add_files, rewrite

configure = add_files


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.protos.text import read_net

    rewrite(arguments, lambda path: read_net(path).net)
