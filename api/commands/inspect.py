"""show which layers became which kernel, and the memory plan

examples:
  demitasse inspect deploy.prototxt --shape data=8,3,224,224
  demitasse inspect net.plan --json
  demitasse inspect solver.prototxt --html step.html
  demitasse inspect deploy.prototxt --fit 2GB

For a solver it shows one training step. It needs no weights and no C compiler, and never loads a plan's machine code.
It imports a net's Python layers only with --allow-python, and then lists their bottoms as outputs and their tops as
inputs.
"""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from demitasse.commands.fitting import byte_count, fit_report
from demitasse.commands.planners import planner_for
from demitasse.commands.shared import add_compile_options, showing_progress
from demitasse.support.files import refuse_overwriting, replacing

if TYPE_CHECKING:
    from demitasse.runtime.plan import Plan


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "net", metavar="NET.plan|NET.prototxt|SOLVER.prototxt", help="a plan, or what to plan with the options below"
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--json", action="store_true", help="print the same facts as JSON")
    shown.add_argument("--html", metavar="FILE", help="write a page with the graph, a map of memory and the kernels")
    shown.add_argument("--ir", action="store_true", help="print the optimised graph")
    shown.add_argument("--source", action="store_true", help="print the generated C or CUDA")
    shown.add_argument("--fit", type=byte_count, metavar="SIZE", help="find the largest batch that fits, as in 2GB")
    add_compile_options(parser)


def _source(plan: Plan) -> str:
    uses: dict[int, list[str]] = {}
    for role, program in (("step", plan.main), ("preparing weights, step", plan.prepare)):
        for number, step in enumerate(program.steps):
            # JSON leaves no line break, and ends on a bracket, so no name can end the comment or extend it.
            for library in step.libraries:
                uses.setdefault(library, []).append(f"{role} {number}: {step.algorithm} for {json.dumps(step.layers)}")
    return "\n".join(
        f"// ---- kernel {number} ----\n" + "".join(f"// {use}\n" for use in uses.get(number, ["the runner"])) + source
        for number, source in enumerate(plan.sources)
    )


def execute(arguments: argparse.Namespace) -> None:
    with showing_progress("Planning"):
        planner = planner_for(arguments)
        if arguments.fit is None:
            plan, memory = planner.plan(planner.shapes)
        else:
            answer = fit_report(planner, arguments.fit)
    if arguments.fit is not None:
        print(answer)
    elif arguments.html is not None:
        refuse_overwriting(arguments.html, arguments.weights)  # which it has no need to read
        with replacing(arguments.html) as file:
            file.write(memory.as_html().encode())
    elif arguments.ir or arguments.source:
        print(plan.ir if arguments.ir else _source(plan))
    else:
        print(json.dumps(memory.as_dict(), indent=1) if arguments.json else memory)
