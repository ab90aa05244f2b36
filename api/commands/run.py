"""run a plan on arrays in NumPy files

examples:
  demitasse run net.plan --input data=images.npy -o out.npz
  demitasse run net.plan --input images.npy --weights net.caffemodel
  demitasse run deploy.prototxt --allow-python --input images.npy --weights net.caffemodel

It prints each output's shape and first values. A plan holds machine code: run only plans that you trust.
"""

import argparse
import zipfile

import demitasse
from demitasse.commands.arrays import read_array
from demitasse.commands.shared import add_python_option, add_threads_option
from demitasse.support.errors import Error, listed, quoted
from demitasse.support.files import replacing
from demitasse.support.sizes import shape_text


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="NET.plan", help="made by `demitasse compile`; with --allow-python, a prototxt too")
    add(
        "--input",
        "-i",
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="one for each input; a net with one input needs no NAME=",
    )
    add("--output", "-o", metavar="FILE.npz", help="where to write the outputs, by name")
    add("--weights", "-w", metavar="FILE", help="a .caffemodel, for a plan compiled without one")
    add("--device", help="cuda:N chooses the GPU for a plan that was compiled for one")
    add_python_option(parser)
    add_threads_option(parser)


def _input_files(given: list[str], names: list[str]) -> dict[str, str]:
    files = {}
    for text in given:
        # Both a name and a path may hold "=".
        name = next((name for name in names if text.startswith(f"{name}=")), None)
        if name is None and "=" not in text and len(names) != 1:
            raise Error(f"--input {text}: say which input it is for, as NAME={text}; the net has {listed(names)}")
        name, path = (name, text[len(name) + 1 :]) if name else text.split("=", 1) if "=" in text else (names[0], text)
        if name in files:
            raise Error(f"input {quoted(name)} is given twice")
        files[name] = path
    return files


def execute(arguments: argparse.Namespace) -> None:
    import numpy as np

    from demitasse.runtime.plan_file import is_plan

    where = {"threads": arguments.threads, "device": arguments.device}
    if arguments.allow_python and not is_plan(arguments.plan):  # no plan can hold Python
        net = demitasse.compile(arguments.plan, arguments.weights, allow_python=True, **where)
    else:
        net = demitasse.load(arguments.plan, arguments.weights, **where)
    files = _input_files(arguments.input, list(net.inputs))
    outputs = net(**{name: read_array(path) for name, path in files.items()})
    if arguments.output:
        # Not numpy.savez, which would take an output named "file" for its own argument.
        with replacing(arguments.output) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)
    for name, array in outputs.items():
        values = np.array2string(
            array.reshape(-1), precision=4, threshold=12, edgeitems=4, suppress_small=True, max_line_width=200
        )
        print(f"{quoted(name)} {shape_text(array.shape)}: {values}")
