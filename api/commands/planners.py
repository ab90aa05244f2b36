"""Plans for `inspect`, from a plan file, a net or a solver, at any input shapes."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from demitasse.commands.shared import compile_net
from demitasse.support.errors import Error
from demitasse.support.files import read_bytes
from demitasse.support.sizes import hints

if TYPE_CHECKING:
    from demitasse.protos.schema import Message
    from demitasse.report import MemoryPlan
    from demitasse.runtime.plan import Plan

type Shapes = dict[str, tuple[int, ...]]

_COMMENT_OR_STRING = re.compile(rb"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_SOLVER_FIELD = re.compile(rb"\b(net|train_net|net_param|train_net_param|base_lr)\s*[:{<]")


@dataclass(frozen=True)
class Planner:
    path: str  # of the file that defines the layers
    shapes: Shapes  # the inputs', as declared or given
    plan: Callable[[Shapes], tuple[Plan, MemoryPlan]]
    fixed: Sequence[str] = ()  # inputs whose first axis cannot change
    continuations: Sequence[str] = ()  # the blobs that tell recurrent layers where sequences start


def _continuations(layers: Iterable[Message]) -> list[str]:
    return [name for layer in layers if layer.type in ("LSTM", "RNN") for name in layer.bottom[1:2]]


def planner_for(arguments: argparse.Namespace) -> Planner:
    from demitasse.runtime.plan_file import is_plan

    if is_plan(arguments.net) or arguments.net.endswith(".plan"):
        return _of_plan_file(arguments)
    is_solver = _SOLVER_FIELD.search(_COMMENT_OR_STRING.sub(b"", read_bytes(arguments.net)))
    return _of_solver(arguments) if is_solver else _of_net(arguments)


def _of_plan_file(arguments: argparse.Namespace) -> Planner:
    from demitasse.report import memory_plan
    from demitasse.runtime.machine import thread_count
    from demitasse.runtime.plan_file import read_plan

    if arguments.shape or arguments.outputs or arguments.dynamic or arguments.target:
        raise Error(f"{arguments.net}: a plan is already compiled; give such options with its prototxt")
    plan, threads = read_plan(arguments.net).plan, thread_count(arguments.threads)
    inputs = plan.main.shapes("input")
    compiled_for = {name: hints(shape) for name, shape in inputs.items()}
    fixed = [name for name, shape in inputs.items() if shape and isinstance(shape[0], int)]
    return Planner(arguments.net, compiled_for, lambda shapes: (plan, memory_plan(plan, threads, shapes)), fixed)


def _of_net(arguments: argparse.Namespace) -> Planner:
    from demitasse.protos.text import read_net

    settings = vars(arguments) | {"weights": None}  # the plan is the same whatever they are
    first = compile_net(argparse.Namespace(**settings))

    def plan(shapes: Shapes) -> tuple[Plan, MemoryPlan]:
        net = first if shapes == first.inputs else compile_net(argparse.Namespace(**settings | {"shape": shapes}))
        return net.plan, net.memory

    return Planner(arguments.net, first.inputs, plan, (), _continuations(read_net(arguments.net).net.layer))


def _of_solver(arguments: argparse.Namespace) -> Planner:
    from demitasse.caffe.training_plan import training_plan
    from demitasse.compiler.definition import add_to_state, with_splits
    from demitasse.compiler.lowering import lower
    from demitasse.compiler.options import choose_options
    from demitasse.compiler.parameters import Parameters
    from demitasse.compiler.solver_settings import check_settings, solver_nets
    from demitasse.compiler.training import Training
    from demitasse.compiling import with_data_as_inputs
    from demitasse.protos.text import read_solver

    if arguments.outputs or arguments.dynamic:
        raise Error(f"{arguments.net}: --outputs and --dynamic are for a net, and this is a solver")
    settings, given = read_solver(arguments.net), dict(arguments.shape)
    add_to_state(settings.train_state, arguments.stage, arguments.level)
    check_settings(settings, arguments.net)
    options = choose_options(arguments.target, arguments.threads, arguments.device, arguments.precision)
    net = with_splits(with_data_as_inputs(solver_nets(settings, arguments.net)[0], given, arguments.allow_python))
    for layer in net.layers:
        if layer.proto.type == "Python" and not layer.bottoms:
            raise Error(f"{layer.place}: give the shape of each of its tops with --shape")

    def plan(shapes: Shapes) -> tuple[Plan, MemoryPlan]:
        parameters = Parameters()
        if all(layer.proto.type != "Python" for layer in net.layers):
            lower(net, parameters, shapes, [])  # finds the parameters
        return training_plan(Training(net, parameters, settings), shapes, options)

    return Planner(net.path, net.input_shapes(given), plan, (), _continuations(layer.proto for layer in net.layers))
