"""Elementwise kernels and reductions: loops over whatever axes and strides the operands have."""

from collections.abc import Sequence

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import ops
from demitasse.ir.layout import coalesce
from demitasse.support.sizes import Shape, Size, ceil_div, hint, maximum, minimum, product, round_up

Run = tuple[Size, int | None]  # an extent, and the axis whose stride steps through it

STREAM_CHUNK = 1024  # floats that one unit of work covers along the vectors
_TRANSPOSE_CHUNK = 32  # fewer when each lane is on a cache line of its own, so that those lines stay cached


def loop_runs(shape: Shape, axes: Sequence[int], strides: list[Shape]) -> list[Run]:
    """`axes` as few loops as possible, in the memory order of the operand that moves along the most of them."""
    leader = max(strides, key=lambda each: sum(each[axis] != 0 for axis in axes), default=(0,) * len(shape))
    return list(coalesce(shape, sorted(axes, key=lambda axis: -abs(hint(leader[axis]))), strides))


def _is_strided(run: Run, strides: Shape) -> bool:
    return run[1] is not None and strides[run[1]] not in (0, 1)


def _lane_cost(writer: Writer, run: Run, strides: list[Shape], arithmetic: int) -> float:
    """Cycles per element if the lanes lie along `run`."""
    extent, lanes = max(hint(run[0]), 1), writer.target.lanes
    gathered = sum(_is_strided(run, each) for each in strides)
    entering = 8 + 4 * len(strides) * (extent % lanes > 0)
    return gathered + (-(-extent // lanes) * arithmetic + entering) / extent


def elementwise(writer: Writer) -> Launch:
    hook, shape = writer.output, writer.kernel.shape
    strides = hook.strides()
    runs = loop_runs(shape, range(len(shape)), strides) or [(1, None)]
    along = min(reversed(runs), key=lambda run: _lane_cost(writer, run, strides, hook.cost))
    runs.remove(along)
    # In a transposition, the axis along which the scattered operand is contiguous goes innermost.
    crossed = [each for each in strides if _is_strided(along, each)]
    inner = min(runs, key=lambda run: abs(hint(crossed[0][run[1] or 0])) or float("inf")) if crossed and runs else None
    chunk = _TRANSPOSE_CHUNK if inner else STREAM_CHUNK
    if inner:
        runs.append(runs.pop(runs.index(inner)))
    digits = [(f"i{i}", writer.arguments.size(f"n{i}", extent)) for i, (extent, _) in enumerate(runs)]
    chunks = ceil_div(along[0], chunk)
    digits.insert(len(digits) - bool(inner), ("chunk", writer.arguments.size("chunks", chunks)))
    writer.arguments.add(length=along[0])
    cycles = product(shape) * (hook.cost + len(crossed) * writer.target.lanes) // writer.target.lanes
    tasks = writer.share(product(extent for extent, _ in runs) * chunks, cycles)
    output = hook.function(writer.arguments, [axis for _, axis in (*runs, along)])
    return Launch("elementwise", "elementwise", tasks, {"output": output, "digits": digits, "chunk": chunk})


def reduction(writer: Writer) -> Launch:
    op, source, sink, arguments = writer.anchor.op, writer.input, writer.output, writer.arguments
    assert isinstance(op, ops.Reduce)
    shape, read = source.shape, source.strides()
    kept = loop_runs(shape, [axis for axis in range(len(shape)) if axis not in op.axes], read + sink.strides())
    reduced = loop_runs(shape, op.axes, read)
    along = min([*kept, *reduced][::-1], key=lambda run: _lane_cost(writer, run, read, source.cost + 1))
    across_lanes = along in reduced
    (reduced if across_lanes else kept).remove(along)
    # As long as it can be while there is a chunk for every thread.
    pieces = ceil_div(writer.threads, maximum(product(extent for extent, _ in kept), 1))
    chunk = minimum(round_up(maximum(ceil_div(along[0], pieces), 1), 2 * LINE_FLOATS), STREAM_CHUNK)
    chunks = 1 if across_lanes else ceil_div(along[0], chunk)
    digits = [(f"i{i}", arguments.size(f"n{i}", extent)) for i, (extent, _) in enumerate(kept)]
    arguments.add(length=along[0], chunk=chunk)
    variables = {
        "input": source.function(arguments, [axis for _, axis in (*kept, *reduced, along)]),
        "output": sink.function(arguments, [*(axis for _, axis in kept), None if across_lanes else along[1]]),
        "digits": [*digits, ("chunk", arguments.size("chunks", chunks))],
        "loops": [(f"r{i}", arguments.size(f"m{i}", extent)) for i, (extent, _) in enumerate(reduced)],
        "function": op.function,
        "across_lanes": across_lanes,
        "most_chunk": STREAM_CHUNK,
    }
    cycles = product(shape) * (source.cost + 1) // writer.target.lanes
    tasks = writer.share(product(extent for extent, _ in kept) * chunks, cycles)
    return Launch("reduction", f"reduce {op.function}", tasks, variables)
