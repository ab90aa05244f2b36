"""Elementwise work with one operand that lies crosswise, which is turned in registers."""

from collections.abc import Sequence

from demitasse.codegen.hooks import Hook
from demitasse.codegen.kernels.loops import STREAM_CHUNK, Run, elementwise, loop_runs
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.ir.schedule import occupies_memory
from demitasse.ir.value import Value
from demitasse.support.sizes import Size, ceil_div, hint, product

_SIDE = 64  # of the square that one unit of work covers


def elementwise_or_transposition(writer: Writer) -> Launch:
    return _transposition(writer) or elementwise(writer)


def _transposition(writer: Writer) -> Launch | None:
    """The stores are contiguous `along` one run, and the crosswise operand `across` another."""
    whole, kernel, layouts = writer.output, writer.kernel, writer.layouts
    runs = loop_runs(kernel.shape, range(len(kernel.shape)), whole.strides())

    def contiguous(values: Sequence[Value]) -> Run | None:
        found = [run for run in runs if all(whole.strides_of(value)[run[1] or 0] == 1 for value in values)]
        return max(found, key=lambda run: hint(run[0]), default=None)

    along = contiguous(kernel.stores)
    if not along or whole.gathers:
        return None
    match [value for value in whole.loads if whole.strides_of(value)[along[1] or 0] not in (0, 1)]:
        case [crossed] if occupies_memory(layouts[crossed]) and not isinstance(layouts[crossed].storage.op, ops.Bytes):
            across = contiguous([crossed])
        case _:
            return None
    if not across:
        return None
    source = Hook("in", layouts, kernel.shape, [], returns=crossed)
    sink = Hook("out", layouts, kernel.shape, kernel.epilogue, given=crossed, stores=kernel.stores)
    outer = [run for run in runs if run not in (along, across)]

    def launch(template: str, pieces: list[Size], **variables: object) -> Launch:
        axes, counts, arguments = [axis for _, axis in outer], [*(n for n, _ in outer), *pieces], writer.arguments
        variables |= {
            "input": source.function(arguments, [*axes, along[1], across[1]]),
            "output": sink.function(arguments, [*axes, across[1], along[1]]),
            "digits": [(f"i{i}", arguments.size(f"n{i}", count)) for i, count in enumerate(counts)],
        }
        tasks = writer.share(product(counts), product(kernel.shape) * (sink.cost + 4) // writer.target.lanes)
        return Launch(template, template, tasks, variables)

    wide = [run for run in (along, across) if 2 * hint(run[0]) > writer.target.lanes]
    if len(wide) == 2:
        writer.arguments.add(rows=across[0], columns=along[0])
        return launch("transposition", [ceil_div(across[0], _SIDE), ceil_div(along[0], _SIDE)], side=_SIDE)
    merges = wide == [across]
    woven, short, long = (sink, along, across) if merges else (source, across, along)
    if not (wide and _alternates(woven, short, long)):
        return None
    writer.arguments.add(length=long[0])
    return launch("interleaving", [ceil_div(long[0], STREAM_CHUNK)], count=short[0], merges=merges, chunk=STREAM_CHUNK)


def _alternates(hook: Hook, short: Run, long: Run) -> bool:
    """Whether a vector may go on past the end of the short run, into its next repetition."""
    steps = [(strides[short[1] or 0], strides[long[1] or 0]) for strides in hook.strides()]
    return isinstance(short[0], int) and all(far == near * short[0] for near, far in steps)
