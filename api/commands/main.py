"""The `demitasse` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import demitasse
from demitasse.commands import compile, inspect, run
from demitasse.support.errors import Error

_COMMANDS = {"compile": compile, "run": run, "inspect": inspect}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="demitasse", description="Compile Caffe nets to fast native code, and run them.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary, _, details = (module.__doc__ or "").partition("\n\n")
        layout = argparse.RawDescriptionHelpFormatter
        module.configure(
            commands.add_parser(name, help=summary, description=summary, epilog=details, formatter_class=layout)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        arguments = parser.parse_args(argv)
        if arguments.command:
            _COMMANDS[arguments.command].execute(arguments)
        else:
            print(f"demitasse {demitasse.__version__}" if arguments.version else parser.format_help())
        sys.stdout.flush()
    except Error as error:
        print(f"demitasse: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
