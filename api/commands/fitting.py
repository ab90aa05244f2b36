"""Finding the largest batch that fits in so many bytes."""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from demitasse.commands.planners import Planner, Shapes
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import Bindings, shape_text


def byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 2GB, 1.5GiB or 500MB")
    number, prefix, is_binary = match.groups()
    return int(Fraction(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " "))


@dataclass(frozen=True)
class Fit:
    batch: int  # 0 if none fits
    next_need: int | Error  # the bytes that one more item would take, or why the net cannot have that batch


def largest_batch(bytes_for: Callable[[int], int], budget: int, start: int) -> Fit:
    """A batch that fits, where the next does not. The net must take a batch of `start`.

    Each try may plan a whole net. Memory is close to linear in the batch, so few are needed.
    """
    needs = {start: bytes_for(start)}
    refusals: dict[int, Error] = {}
    low, high = (start, None) if needs[start] <= budget else (0, start)
    while high is None or high - low > 1:
        batch = _estimate(needs, budget)
        if high is not None and (high in refusals or len(needs) > 8):  # the line is of no help here
            batch = (low + high) // 2
        batch = max(batch, low + 1) if high is None else min(max(batch, low + 1), high - 1)
        try:
            needs[batch] = bytes_for(batch)
        except Error as error:
            refusals[batch] = error
        low, high = (batch, high) if needs.get(batch, budget + 1) <= budget else (low, batch)
    return Fit(low, refusals.get(high) or needs[high])


def _estimate(needs: dict[int, int], budget: int) -> int:
    """Where the line through the last two tries reaches the budget."""
    (before, less), (last, more) = [(0, 0), *needs.items()][-2:]
    slope = Fraction(more - less, last - before)
    return last + (budget - more) // slope if slope > 0 else 2 * last


def _batch_axes(planner: Planner) -> dict[str, int]:
    """Where the batch is, in each input that has one: those that agree on it with the first."""
    shapes = {name: shape for name, shape in planner.shapes.items() if shape and name not in planner.fixed}
    if not shapes or not all(leading := next(iter(shapes.values()))):
        raise Error(f"{planner.path}: it has no input with a batch to vary")
    if not planner.continuations:
        return {name: 0 for name, shape in shapes.items() if shape[0] == leading[0]}
    # A recurrent net's inputs start with time, and its batch is the number of streams.
    marker = planner.continuations[0]
    if len(shapes.get(marker, ())) != 2:
        raise Error(
            f"{planner.path}: cannot tell which axes are the batch, as its recurrent layer's bottom {quoted(marker)} "
            "is not an input of time steps by streams; try batches with --shape"
        )
    steps, streams = shapes[marker]
    axes = {name: 0 for name, shape in shapes.items() if shape[0] == streams}
    return axes | {name: 1 for name, shape in shapes.items() if shape[:2] in ((steps, streams), (1, streams))}


def fit_report(planner: Planner, budget: int) -> str:
    axes, totals = _batch_axes(planner), {}

    def shapes_for(batch: int) -> Shapes:
        return {
            name: tuple(batch if axis == axes.get(name) else size for axis, size in enumerate(shape))
            for name, shape in planner.shapes.items()
        }

    def bytes_for(batch: int) -> int:
        plan, memory = planner.plan(shapes_for(batch))
        if plan.platform.is_gpu:
            from demitasse.runtime.gpu_executor import check_buffer_sizes

            check_buffer_sizes(plan.main, Bindings(plan.main.symbols_for(shapes_for(batch), 1)))
        totals[batch] = memory.total_bytes
        return totals[batch]

    fit = largest_batch(bytes_for, budget, next(planner.shapes[name][axis] for name, axis in axes.items()))
    need = fit.next_need
    beyond = f"batch {fit.batch + 1} " + (f"needs {need:,} bytes" if isinstance(need, int) else f"is refused: {need}")
    if not fit.batch:
        raise Error(f"{planner.path}: no batch fits in {budget:,} bytes; {beyond}")
    inputs = [f"  input {quoted(name)} {shape_text(shape)}" for name, shape in shapes_for(fit.batch).items()]
    return "\n".join([f"batch {fit.batch} fits: it needs {totals[fit.batch]:,} of {budget:,} bytes", *inputs, beyond])
