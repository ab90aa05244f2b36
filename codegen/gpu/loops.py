"""Elementwise kernels and reductions, with neighbouring threads on neighbouring memory."""

from demitasse.codegen.gpu.writer import BLOCK_THREADS, RESIDENT_THREADS, by_element, digits, lanes_along
from demitasse.codegen.kernels.loops import Run, loop_runs
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.support.sizes import ceil_div, hint, product

_TEAMS = (1, 8, 32, BLOCK_THREADS)  # threads that share one result of a reduction
_SECTOR = 8  # floats that memory delivers together


def elementwise(writer: Writer) -> Launch:
    shape = writer.kernel.shape
    runs = loop_runs(shape, range(len(shape)), writer.output.strides()) or [(1, None)]
    axes = {f"i{i}": run for i, run in enumerate(runs)}
    return by_element(writer, "by_element", "elementwise", axes, lanes_along(runs[-1][0]))


def reduction(writer: Writer) -> Launch:
    op, source, sink, arguments = writer.anchor.op, writer.input, writer.output, writer.arguments
    assert isinstance(op, ops.Reduce)
    shape, read = source.shape, source.strides()
    others = [axis for axis in range(len(shape)) if axis not in op.axes]
    kept = loop_runs(shape, others, read + sink.strides()) or [(1, None)]
    reduced = loop_runs(shape, op.axes, read)

    def scattered(run: Run) -> float:
        """Roughly the sectors read for each element, if neighbouring threads lie along `run`."""
        steps = [_SECTOR if run[1] is None else abs(hint(strides[run[1]])) for strides in read]
        return sum(min(step, _SECTOR) for step in steps) + _SECTOR / max(hint(run[0]), 1)

    across_lanes = scattered(reduced[-1]) <= scattered(kept[-1])
    lanes = lanes_along((reduced if across_lanes else kept)[-1][0])
    units, terms = (product(extent for extent, _ in runs) for runs in (kept, reduced))
    units, terms = (units, terms // lanes) if across_lanes else (units // lanes, terms)
    wanted = max(writer.target.multiprocessors * RESIDENT_THREADS // max(hint(units), 1), 32 * across_lanes)
    team = max(team for team in _TEAMS if team <= max(min(wanted, hint(terms) * (2 if across_lanes else 0.5)), 1))
    if not across_lanes and hint(kept[-1][0]) > lanes:
        team = min(team, 32)  # leaves a row of threads that read side by side
    arguments.add(units=units, terms=terms)
    order = [*kept, *reduced] if across_lanes else [*reduced, *kept]
    variables = {
        "input": source.function(arguments, [axis for _, axis in order], lanes),
        "output": sink.function(arguments, [axis for _, axis in kept], 1 if across_lanes else lanes),
        "kept": digits(writer, {f"i{i}": extent for i, (extent, _) in enumerate(kept)}),
        "reduced": digits(writer, {f"r{i}": extent for i, (extent, _) in enumerate(reduced)}),
        "function": op.function,
        "across_lanes": across_lanes,
        "team": team,
        "block_threads": BLOCK_THREADS,
    }
    blocks = ceil_div(units, BLOCK_THREADS // team)
    return Launch("reduction", f"reduce {op.function}, {team} threads each", blocks, variables, in_blocks=True)
