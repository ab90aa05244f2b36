"""rewrite an old solver definition in the current format

example:
  demitasse upgrade_solver_proto_text old_solver.prototxt solver.prototxt
"""

import argparse

from demitasse.commands.upgrading import add_files, rewrite

configure = add_files


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.protos.text import read_solver

    rewrite(arguments, read_solver)
