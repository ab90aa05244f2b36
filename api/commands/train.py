"""train or fine-tune a net, as `caffe train` does

examples:
  demitasse train -solver solver.prototxt
  demitasse train -solver solver.prototxt -weights pretrained.caffemodel
  demitasse train -solver solver.prototxt -snapshot net_iter_5000.solverstate 2> train.log
  demitasse train -solver solver.prototxt -gpu 0,1
  mpiexec -n 4 demitasse train -solver solver.prototxt

Ctrl-C ends the iteration, writes a snapshot and stops; a second one stops at once. SIGTERM also snapshots and stops,
and SIGHUP snapshots and goes on. Python layers that the net names are imported and run.
"""

from __future__ import annotations

import argparse
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from demitasse.commands.caffe_flags import add_caffe_flags, apply_caffe_flags, named_gpus
from demitasse.commands.shared import add_threads_option, comma_list
from demitasse.support.errors import Error

if TYPE_CHECKING:
    from demitasse.caffe.solver import Solver


def configure(parser: argparse.ArgumentParser) -> None:
    add, effects = parser.add_argument, ["stop", "snapshot", "none"]
    add("--solver", required=True, metavar="SOLVER.prototxt", help="the solver's definition")
    add("--snapshot", metavar="FILE.solverstate", help="resume from this snapshot")
    add("--weights", type=comma_list, default=[], metavar="FILE,...", help="fine-tune from these .caffemodel files")
    add("--sigint_effect", choices=effects, default="stop", help="what Ctrl-C does (default: stop)")
    add("--sighup_effect", choices=effects, default="snapshot", help="what a hang-up does (default: snapshot)")
    add_threads_option(parser)
    add_caffe_flags(parser)


@contextmanager
def _answering_signals(solver: Solver, arguments: argparse.Namespace) -> Iterator[None]:
    effects = {"SIGINT": arguments.sigint_effect, "SIGHUP": arguments.sighup_effect, "SIGTERM": "snapshot and stop"}

    def answer(number: int, frame: object) -> None:
        effect = effects[signal.Signals(number).name]
        if "snapshot" in effect:
            solver.request_snapshot()
        if "stop" in effect:
            solver.stop()
            if number == signal.SIGINT:
                signal.signal(number, signal.default_int_handler)

    numbers = [signal.Signals[name] for name in effects if hasattr(signal, name)]
    before = {number: signal.signal(number, answer) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _progress_bar(solver: Solver) -> Iterator[None]:
    """In place of the log's lines for each iteration; the rest appear above it."""
    import logging

    from rich import progress
    from rich.console import Console

    from demitasse.runtime.log import console

    routine = re.compile(r"Iteration \d+( \(|, lr = )|\s+Train net output")
    console.addFilter(lambda record: not routine.match(record.getMessage()))
    console.setFormatter(logging.Formatter())
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
        "left",
    )
    with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:
        task = display.add_task("compiling", total=solver.param.max_iter, completed=solver.iter)
        solver.on_step.append(
            lambda at: display.update(
                task, completed=at.iteration, description=f"loss {at.loss:<9.4g} rate {at.rate:<9.3g}"
            )
        )
        yield


def _spare_inputs(solver: Solver) -> None:
    """A snapshot cannot replace the files that training started from. Say so now, and not hours later."""
    p = solver.param
    for iteration, path in solver._snapshots.inputs().items():
        is_last = p.snapshot_after_train and iteration == p.max_iter
        is_due = is_last or (p.snapshot > 0 and iteration % p.snapshot == 0)
        if iteration == solver.iter:
            solver._snapshot_at = iteration  # it is there already
        elif is_due and solver.iter < iteration <= p.max_iter:
            raise Error(f"{path}: a snapshot would replace this input; rename it, or change snapshot_prefix")


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.launch import current_team

    team = current_team()
    with team.failing_together():
        if arguments.snapshot and arguments.weights:
            raise Error("give -snapshot to resume or -weights to fine-tune, not both")
        gpus = named_gpus(arguments)
        if len(set(gpus)) < len(gpus):
            raise Error(f"-gpu {arguments.gpu} names a GPU twice")
        if len(gpus) > 1 and team.size == 1:
            from demitasse.runtime.spawn import run_on_gpus

            run_on_gpus(partial(_train, arguments), gpus)
        else:
            _train(arguments, gpus[team.local_rank % len(gpus)] if gpus else None)


def _train(arguments: argparse.Namespace, gpu: int | None) -> None:
    from demitasse.caffe.debugging import log_shapes
    from demitasse.caffe.solver import Solver
    from demitasse.runtime.log import log

    apply_caffe_flags(arguments)
    weights = [] if arguments.snapshot else arguments.weights or None
    device = None if gpu is None else f"cuda:{gpu}"
    options = {name: getattr(arguments, name) for name in ("precision", "threads", "level")}
    solver = Solver(arguments.solver, weights, device=device, stages=arguments.stage, **options)
    solver._is_watched = False
    shows_bar = solver.rank == 0 and sys.stderr.isatty()
    if not shows_bar:
        for net in (solver.net, *solver.test_nets):
            log_shapes(net._store)
    if arguments.snapshot:
        log.info(f"Resuming from {arguments.snapshot}")
        solver.restore(arguments.snapshot)
    _spare_inputs(solver)
    with _answering_signals(solver, arguments), _progress_bar(solver) if shows_bar else nullcontext():
        solver.solve()
    log.info("Optimization Done.")
