"""The options and the progress display of the commands that compile."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import demitasse
from demitasse.commands.pixel_options import add_pixel_options, chosen_pixels


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",")
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form data=1,3,224,224")
    return name, tuple(map(int, parts))


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", "-w", metavar="FILE", help="a .caffemodel, binary or HDF5")
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=N,C,H,W",
        help="an input's shape, instead of the declared one; may be repeated",
    )
    add(
        "--outputs",
        type=comma_list,
        metavar="BLOB,...",
        help="the blobs to return, instead of those that no layer reads",
    )
    add("--dynamic", action="store_true", help="take any image size, not only any batch")
    add(
        "--phase",
        type=str.lower,
        choices=["test", "train"],
        default="test",
        help="for include and exclude rules (default: test)",
    )
    add_state_options(parser)
    add("--device", help="cpu (the default), cuda, or cuda:N")
    add("--precision", default="fp32", help="fp32 (the default) or bf16; on a GPU also tf32 or fp16")
    add(
        "--target",
        help="native (the default), x86-64-v4 (AVX-512), x86-64-v3 (AVX2), x86-64, aarch64, or sm_90 etc.; "
        "end it in -linux, -macos or -windows for another system; a plan takes several x86-64 levels, with commas",
    )
    add_pixel_options(parser)
    add_python_option(parser)
    add_threads_option(parser)


def add_state_options(parser: argparse.ArgumentParser) -> None:
    add, purpose = parser.add_argument, "for include and exclude rules"
    add("--stage", type=comma_list, action="extend", default=[], metavar="STAGE,...", help=purpose)
    add("--level", type=int, help=purpose)


def add_python_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--allow-python", action="store_true", help="import and run the net's Python layers")


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: OMP_NUM_THREADS, else every usable core")


def compile_net(arguments: argparse.Namespace, progress: Callable[[int, int], None] | None = None) -> demitasse.Net:
    same = ("outputs", "dynamic", "phase", "level", "device", "precision", "target", "threads", "allow_python")
    options = {name: getattr(arguments, name) for name in same}
    shapes, stages, pixels = dict(arguments.shape), arguments.stage, chosen_pixels(arguments)
    return demitasse.compile(
        arguments.net, arguments.weights, shapes=shapes, stages=stages, pixels=pixels, progress=progress, **options
    )


@contextmanager
def showing_progress(activity: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        activity,
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task(activity, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total + 1)
