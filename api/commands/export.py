"""write a net in a form that runs without demitasse

examples:
  demitasse export deploy.prototxt --weights net.caffemodel --format onnx -o net.onnx
  demitasse export pnet.prototxt --weights pnet.caffemodel --format onnx --dynamic
  demitasse export deploy.prototxt --weights net.caffemodel --format c -o library --target aarch64-linux

A C library is a folder of sources, weights and built libraries; `make` there builds a program that runs it.
An ONNX model takes any batch. If onnxruntime is installed, it is first run beside the compiled net.
"""

import argparse
import os
from pathlib import Path

from demitasse.commands.shared import add_compile_options, compile_net, showing_progress
from demitasse.support.errors import Error


def _onnx(arguments: argparse.Namespace) -> None:
    from demitasse.export import to_onnx

    if arguments.target or arguments.device or arguments.precision != "fp32":
        raise Error("an ONNX model is float32 and runs anywhere; leave out --target, --device and --precision")
    path = arguments.output or Path(arguments.net).stem + ".onnx"
    with showing_progress("Exporting") as progress:
        difference = to_onnx(compile_net(arguments, progress), path, check=not arguments.no_check)
    if difference is None:
        outcome = "not checked" + ", because onnxruntime is not installed" * (not arguments.no_check)
    else:
        outcome = f"onnxruntime agrees with the compiled net to {difference:.1g} of the largest output"
    print(f"{path}: {os.path.getsize(path) / 1e6:.1f} MB; {outcome}")


def _c(arguments: argparse.Namespace) -> None:
    from demitasse.export import to_c

    folder = arguments.output or Path(arguments.net).stem
    with showing_progress("Exporting") as progress:
        net = compile_net(arguments, progress)
        name = to_c(net, folder, name=arguments.name, progress=progress)
    print(f"{folder}: library {name} for {net.plan.platform.target}; {name}.h describes it, and `make` builds main")


_FORMATS = {"c": _c, "onnx": _onnx}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET.prototxt", help="the net's definition")
    parser.add_argument("--format", choices=list(_FORMATS), required=True, help="what to write")
    parser.add_argument("--output", "-o", metavar="PATH", help="the file or folder (default: NET.onnx or NET, here)")
    parser.add_argument("--name", help="for C: what its files and functions are called (default: from the net's name)")
    parser.add_argument("--no-check", action="store_true", help="for ONNX: do not compare it with the compiled net")
    add_compile_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    _FORMATS[arguments.format](arguments)
