"""show which layers became which kernel, and the memory plan

examples:
  demitasse inspect deploy.prototxt --shape data=8,3,224,224
  demitasse inspect net.plan --json

It needs no weights and no C compiler, and never loads a plan's machine code. It imports a net's Python layers only
with --allow-python, and then lists their bottoms as outputs and their tops as inputs.
"""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from demitasse.commands.shared import add_compile_options, compile_net, showing_progress
from demitasse.support.errors import Error

if TYPE_CHECKING:
    from demitasse.runtime.plan import Plan


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET.plan|NET.prototxt", help="a plan, or a net to plan with the options below")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--json", action="store_true", help="print the same facts as JSON")
    shown.add_argument("--ir", action="store_true", help="print the optimised graph")
    shown.add_argument("--source", action="store_true", help="print the generated C")
    add_compile_options(parser)


def _source(plan: Plan) -> str:
    uses: dict[int, list[str]] = {0: ["the runner"]}
    for role, program in (("step", plan.main), ("preparing weights, step", plan.prepare)):
        for number, step in enumerate(program.steps):
            # JSON leaves no line break, and ends on a bracket, so no name can end the comment or extend it.
            uses.setdefault(step.kernel, []).append(f"{role} {number}: {step.algorithm} for {json.dumps(step.layers)}")
    return "\n".join(
        f"// ---- kernel {number} ----\n" + "".join(f"// {use}\n" for use in uses[number]) + source
        for number, source in enumerate(plan.sources)
    )


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.report import memory_plan
    from demitasse.runtime.machine import thread_count
    from demitasse.runtime.plan_file import is_plan, read_plan

    if is_plan(arguments.net) or arguments.net.endswith(".plan"):
        if arguments.shape or arguments.outputs or arguments.dynamic or arguments.target:
            raise Error(f"{arguments.net}: a plan is already compiled; give such options with its prototxt")
        plan = read_plan(arguments.net).plan
    else:
        arguments.weights = None  # the plan is the same whatever they are
        with showing_progress("Planning"):
            plan = compile_net(arguments).plan
    if arguments.ir or arguments.source:
        print(plan.ir if arguments.ir else _source(plan))
    else:
        memory = memory_plan(plan, thread_count(arguments.threads))
        print(json.dumps(memory.as_dict(), indent=1) if arguments.json else memory)
