"""The `demitasse` command."""

import argparse
import io
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

import demitasse
from demitasse import commands
from demitasse.support.errors import Error
from demitasse.support.files import protecting_inputs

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


@contextmanager
def _tidying_when_terminated() -> Iterator[None]:
    """As after Ctrl-C, no half-written database or file is left behind."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr, for names that its encoding lacks
    parser, choices = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    # As with Caffe, flags may come before the command. What follows `python` is the script's own.
    if name := next((word for word in words if word in choices), None):
        words.remove(name)
        words = [name, *(words if name == "python" else _standard_spelling(words, choices[name]))]
    try:
        arguments = parser.parse_args(words)
        if name:
            with warnings.catch_warnings(), protecting_inputs(), _tidying_when_terminated():
                warnings.showwarning = _show_warning
                arguments.execute(arguments)
        else:
            print(f"demitasse {demitasse.__version__}" if arguments.version else parser.format_help())
        sys.stdout.flush()
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, MemoryError, OSError) as error:  # the last when the output is redirected to a full disk
        print(f"demitasse: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
