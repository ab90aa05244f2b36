"""compile a net into a plan file, which runs without a compiler

examples:
  demitasse compile deploy.prototxt --weights net.caffemodel -o net.plan
  demitasse compile pnet.prototxt --weights pnet.caffemodel --dynamic
  demitasse compile deploy.prototxt --shape data=8,3,224,224 --target x86-64-v3

A plan compiled without --weights takes them when it is run.
"""

import argparse
import os
from pathlib import Path

from demitasse.commands.shared import add_compile_options, compile_net, showing_progress


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET.prototxt", help="the net's definition")
    parser.add_argument("--output", "-o", metavar="FILE", help="the plan to write (default: NET.plan, in this folder)")
    add_compile_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    path = arguments.output or Path(arguments.net).stem + ".plan"
    with showing_progress("Compiling") as progress:
        net = compile_net(arguments, progress)
        net.save(path)
    memory = net.memory
    weights = (
        "no weights yet"
        if arguments.weights is None and memory.weight_bytes
        else f"{os.path.getsize(path) / 1e6:.1f} MB"
    )
    print(
        f"{path}: {len(memory.kernels)} kernels for {memory.target}, {weights}; "
        f"arena {memory.arena_bytes / 1e6:.2f} MB (Caffe's blobs: {memory.unplanned_bytes / 1e6:.2f} MB)"
    )
