"""run Python with `import caffe` giving demitasse's pycaffe

examples:
  demitasse python classify.py cat.jpg
  demitasse python -m tools.train --epochs 3
  demitasse python -c "import caffe; print(caffe.layer_type_list())"

Every word after `python` goes to the interpreter.
"""

import argparse
import os
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.prefix_chars = "\0"  # no word is an option of ours
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="...", help="a script and its arguments, -m or -c")
    parser.set_defaults(print_help=parser.print_help)


def execute(arguments: argparse.Namespace) -> None:
    if arguments.words in (["-h"], ["-help"], ["--help"]):
        arguments.print_help()
        return
    # The interpreter itself takes over, so tracebacks, signals and worker processes are just as without us.
    folders = [os.path.join(os.path.dirname(__file__), "startup"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [sys.executable, *arguments.words]
    if sys.platform == "win32":  # where no process can take another's place
        import subprocess

        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)
