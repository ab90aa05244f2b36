"""Writing a fused kernel as C or CUDA."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from demitasse.codegen.arguments import Arguments
from demitasse.codegen.gpu import correlation, packed, products, windows
from demitasse.codegen.gpu import loops as gpu_loops
from demitasse.codegen.gpu import search as gpu_search
from demitasse.codegen.gpu.writer import GpuWriter
from demitasse.codegen.hooks import has_long_functions
from demitasse.codegen.kernels import (
    chain,
    contraction,
    crossed,
    gemm,
    gemv,
    loops,
    search,
    stencil,
    transposition,
    winograd,
)
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS, Target
from demitasse.ir import gpu, ops, tuned
from demitasse.ir.layout import Layout
from demitasse.ir.schedule import Chain, Kernel
from demitasse.ir.value import Op, Value
from demitasse.support.sizes import Size, ceil_div, minimum, product

_Algorithms = dict[type[Op] | None, Callable[[Writer], Launch]]  # by the kind of anchor

_CPU: _Algorithms = {
    None: transposition.elementwise_or_transposition,
    ops.Reduce: loops.reduction,
    tuned.ArgMax: stencil.arg_max,
    tuned.ChannelSum: stencil.channel_sum,
    tuned.Contraction: contraction.contraction,
    tuned.Correlation: stencil.correlation,
    tuned.Crossed: crossed.crossed,
    tuned.Gemm: gemm.gemm,
    tuned.Gemv: gemv.gemv,
    tuned.MaxAndArg: stencil.arg_max,
    tuned.Spread: stencil.spread,
    tuned.Stencil: stencil.stencil,
    tuned.Winograd: winograd.winograd,
    tuned.WinogradFilters: contraction.winograd_filters,
    tuned.WinogradWeights: winograd.winograd_weights,
}
_GPU: _Algorithms = {
    None: gpu_loops.elementwise,
    gpu.BlockConv: products.convolution,
    gpu.BlockFilters: products.filters,
    gpu.ChannelWindow: windows.channel_window,
    gpu.PackedConv: packed.convolution,
    gpu.PartSum: windows.part_sum,
    ops.Reduce: gpu_loops.reduction,
    tuned.ArgMax: windows.window,
    tuned.Contraction: products.matmul,
    tuned.Correlation: correlation.correlation,
    tuned.Spread: windows.window,
    tuned.Stencil: windows.window,
}
_IRREGULAR_BLOCK = 32  # threads: few, as their tasks are few and long


@dataclass(frozen=True)
class Emitted:
    source: str
    algorithm: str
    arguments: Arguments
    tasks: Size
    block_threads: int = 0
    calls: tuple[str, ...] = ()  # the sources of the kernels that it calls
    starts_early: bool = True


@cache
def templates(language: str = "c") -> jinja2.Environment:
    """CUDA falls back on the C templates, whose frame is then its own."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent / "templates" / name for name in (language, "c")]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(DEPTH_STEP=tuned.DEPTH_STEP, LINE=LINE_FLOATS, STAGE=gpu.STAGE, SLAB=gpu.SLAB)
    return environment


def emit(kernel: Kernel, layouts: dict[Value, Layout], target: Target, threads: Size, always_split: bool) -> Emitted:
    writer = (GpuWriter if target.is_gpu else Writer)(kernel, layouts, target, threads, always_split)
    if not isinstance(kernel, Chain):
        return _emit(writer, _launch(writer))
    writers = [
        Writer(stage, layouts, target, 1, False, ring=ring, feeds=stage is not kernel.stages[-1])
        for stage, ring in zip(kernel.stages, [0, *kernel.rings], strict=True)
    ]
    stages = [_emit(each, _launch(each)) for each in writers]
    launch = chain.chain(writer, [stage.algorithm for stage in stages], [stage.arguments for stage in stages])
    return replace(_emit(writer, launch), calls=tuple(stage.source for stage in stages))


def _launch(writer: Writer) -> Launch:
    kind = type(writer.kernel.anchor.op) if writer.kernel.anchor else None
    return (gpu_search.ALGORITHMS | _GPU if writer.target.is_gpu else search.ALGORITHMS | _CPU)[kind](writer)


def _emit(writer: Writer, launch: Launch) -> Emitted:
    kernel, target, arguments = writer.kernel, writer.target, writer.arguments
    tasks = minimum(launch.tasks, product(kernel.shape))

    def render(language: str, **more: Any) -> str:
        variables = {"input": None, "second": None, "output": None, "target": target, "arguments": arguments}
        return templates(language).get_template(f"{launch.template}.j2").render(variables | launch.variables | more)

    if not target.is_gpu:
        needs_math = has_long_functions(kernel.members)
        return Emitted(render("c", needs_math=needs_math), launch.algorithm, arguments, tasks)
    block_threads = launch.variables.get("block_threads", _IRREGULAR_BLOCK)
    if not launch.in_blocks:
        arguments.add(tasks=tasks)
        tasks = ceil_div(tasks, block_threads)
    indirect = [
        name
        for name, place in arguments.pointers.items()
        if isinstance(place, Layout) and isinstance(place.storage.op, ops.Input | ops.Output)
    ]
    source = render("cuda", block_threads=block_threads, indirect=indirect)
    return Emitted(source, launch.algorithm, arguments, tasks, block_threads, starts_early=launch.starts_early)


@cache
def runner_source() -> str:
    return templates().get_template("runner.j2").render()
