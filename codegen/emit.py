"""Writing a fused kernel as C."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from demitasse.codegen.arguments import Arguments
from demitasse.codegen.kernels import contraction, gemm, gemv, loops, search, stencil, winograd
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import ops, tuned
from demitasse.ir.value import Op
from demitasse.support.sizes import Size, minimum, product

_ALGORITHMS: dict[type[Op], Callable[[Writer], Launch]] = {
    **search.ALGORITHMS,
    ops.Reduce: loops.reduction,
    tuned.ArgMax: stencil.arg_max,
    tuned.ChannelSum: stencil.channel_sum,
    tuned.Contraction: contraction.contraction,
    tuned.Gemm: gemm.gemm,
    tuned.Gemv: gemv.gemv,
    tuned.Spread: stencil.spread,
    tuned.Stencil: stencil.stencil,
    tuned.Winograd: winograd.winograd,
    tuned.WinogradFilters: contraction.winograd_filters,
}


@dataclass(frozen=True)
class Emitted:
    source: str
    algorithm: str
    arguments: Arguments
    tasks: Size


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates" / "c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(DEPTH_STEP=tuned.DEPTH_STEP, LINE=LINE_FLOATS)
    return environment


def emit(writer: Writer) -> Emitted:
    kernel = writer.kernel
    launch = (_ALGORITHMS[type(kernel.anchor.op)] if kernel.anchor else loops.elementwise)(writer)
    source = (
        templates()
        .get_template(f"{launch.template}.j2")
        .render(
            {"input": None, "second": None, "output": None} | launch.variables,
            target=writer.target,
            arguments=writer.arguments,
            needs_math=writer.output.has_long_functions or (kernel.anchor and writer.input.has_long_functions),
        )
    )
    return Emitted(source, launch.algorithm, writer.arguments, minimum(launch.tasks, product(kernel.shape)))


@cache
def runner_source() -> str:
    return templates().get_template("runner.j2").render()
