"""The flags that Caffe's `train`, `test` and `time` have in common."""

from __future__ import annotations

import argparse
import os
import sys
import time
from typing import TYPE_CHECKING

from demitasse.commands.shared import add_state_options, add_threads_option, comma_list
from demitasse.support.errors import Error

if TYPE_CHECKING:
    from demitasse.caffe.net import Net


def add_caffe_flags(parser: argparse.ArgumentParser) -> None:
    add, folder = parser.add_argument, os.environ.get("GLOG_log_dir")  # noqa: SIM112
    add_state_options(parser)
    add("--gpu", metavar="ID", help="run on this GPU; train also takes several, such as 0,1 or all")
    add("--precision", default="fp32", help="fp32 (the default) or bf16; on a GPU also tf32 or fp16")
    add("--log_dir", default=folder, metavar="FOLDER", help="also write the log to a file there")
    only_stderr = os.environ.get("GLOG_logtostderr", "0").lower().startswith(("1", "t", "y"))  # noqa: SIM112
    add("--logtostderr", action="store_true", default=only_stderr, help="write no log file")
    for switch in ("--alsologtostderr", "--colorlogtostderr"):  # glog's, which change nothing here
        add(switch, action="store_true", help=argparse.SUPPRESS)
    for number in ("--stderrthreshold", "--logbufsecs"):
        add(number, type=int, help=argparse.SUPPRESS)
    add("--minloglevel", type=int, metavar="N", help="1 shows only warnings, 2 only errors")


def named_gpus(arguments: argparse.Namespace) -> list[int]:
    from demitasse.runtime.gpu import existing_gpu, gpu_count

    names = comma_list(arguments.gpu or "")
    try:
        if names == ["all"]:
            return list(range(gpu_count()))
        return [existing_gpu(int(name)) for name in names]
    except ValueError:
        raise Error(f"-gpu is {arguments.gpu} but takes numbers, such as 0 or 0,1, or all") from None
    except Error as error:
        raise Error(f"cannot use -gpu {arguments.gpu}: {error}") from None


def first_device(arguments: argparse.Namespace) -> str | None:
    return next((f"cuda:{gpu}" for gpu in named_gpus(arguments)), None)


def apply_caffe_flags(arguments: argparse.Namespace) -> None:
    import logging

    from demitasse.runtime import log

    if arguments.minloglevel is not None:
        log.set_least_level(arguments.minloglevel)
    if arguments.log_dir and not arguments.logtostderr and log.log.isEnabledFor(logging.INFO):  # one rank logs
        handler = logging.FileHandler(_log_file(arguments.log_dir), encoding="utf-8")
        handler.setFormatter(log.GlogFormatter())
        log.log.addHandler(handler)


def _log_file(folder: str) -> str:
    """Named as Caffe names it, with the link caffe.INFO that scripts look for."""
    import platform
    from contextlib import suppress

    user = os.environ.get("USER") or "invalid-user"
    name = f"caffe.{platform.node()}.{user}.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
    path, link = os.path.join(folder, name), os.path.join(folder, "caffe.INFO")
    try:
        open(path, "a").close()
    except OSError as error:
        raise Error(f"cannot write a log in {folder}: {error.strerror}") from None
    with suppress(OSError):
        if os.path.islink(link):
            os.unlink(link)
        os.symlink(name, link)
    return path


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="NET.prototxt", help="the net's definition")
    parser.add_argument("--iterations", type=int, default=50, metavar="N", help="how many batches (default: 50)")
    add_threads_option(parser)
    add_caffe_flags(parser)


def open_model(arguments: argparse.Namespace, phase: str) -> Net:
    from demitasse.caffe.debugging import log_shapes
    from demitasse.caffe.net import Net
    from demitasse.caffe.settings import new_generator
    from demitasse.compiler.definition import define
    from demitasse.compiler.options import choose_options
    from demitasse.protos.text import read_net

    apply_caffe_flags(arguments)
    if arguments.iterations < 1:
        raise Error(f"-iterations is {arguments.iterations} but must be at least 1")
    definition = define(read_net(arguments.model), phase, arguments.stage, arguments.level or 0)
    options = choose_options(None, arguments.threads, first_device(arguments), arguments.precision)
    net = Net._of(definition, new_generator(), options)
    if not sys.stderr.isatty():
        log_shapes(net._store)
    return net


def load_all_weights(net: Net, path: str) -> None:
    """Results from filler weights would mean nothing, so the file must have every layer."""
    from demitasse.protos.matching import match_all_weights
    from demitasse.protos.weights import read_weights

    table = net._store.table
    net._load(match_all_weights(table.slots, read_weights(path), path, table.written))
