"""The `demitasse` command."""

import argparse
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import demitasse
from demitasse import commands
from demitasse.support.errors import Error

_FIRST = ("classify", "finetune", "compile", "run", "inspect", "train", "test", "time")  # in the help
_TRUE, _FALSE = ("", "1", "t", "true", "y", "yes"), ("0", "f", "false", "n", "no")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see `{self.prog} --help`")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="demitasse", description="Compile Caffe nets to fast native code, and run and train them.")
    parser.add_argument("--version", action="store_true", help="print the version")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND")
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(names, key=lambda name: (*_FIRST, name).index(name)):
        module = import_module(f"demitasse.commands.{name}")
        if hasattr(module, "execute"):
            summary, _, details = (module.__doc__ or "").partition("\n\n")
            layout = argparse.RawDescriptionHelpFormatter
            command = choices.add_parser(
                name, help=summary, description=summary, epilog=details, formatter_class=layout
            )
            command.set_defaults(execute=module.execute)
            module.configure(command)
    return parser, choices.choices


def _standard_spelling(words: list[str], command: argparse.ArgumentParser) -> list[str]:
    """Caffe's tools also take `-solver x`, `--gray=true` and `--nogray`."""
    is_switch = {name.lstrip("-"): action.nargs == 0 for name, action in command._option_string_actions.items()}
    spelt = []
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or len(name) < 2:
            spelt.append(word)
        elif is_switch.get(name) and value.lower() in (*_TRUE, *_FALSE):
            spelt += [f"--{name}"] * (value.lower() in _TRUE)
        elif name in is_switch:
            spelt.append(f"--{name}{equals}{value}")
        elif equals or not is_switch.get(name.removeprefix("no")):
            spelt.append(word)
    return spelt


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    print(f"demitasse: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    parser, choices = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    # As with Caffe, flags may come before the command. What follows `python` is the script's own.
    if name := next((word for word in words if word in choices), None):
        words.remove(name)
        words = [name, *(words if name == "python" else _standard_spelling(words, choices[name]))]
    try:
        arguments = parser.parse_args(words)
        if name:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                arguments.execute(arguments)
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
