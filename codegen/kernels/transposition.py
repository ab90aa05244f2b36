"""Elementwise work with one operand that lies crosswise: squares of it are turned in registers."""

from demitasse.codegen.hooks import Hook
from demitasse.codegen.kernels.loops import elementwise, loop_runs
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.ir.schedule import occupies_memory
from demitasse.support.sizes import ceil_div, hint, product

_SIDE = 64  # of the square that one unit of work covers


def elementwise_or_transposition(writer: Writer) -> Launch:
    return _transposition(writer) or elementwise(writer)


def _transposition(writer: Writer) -> Launch | None:
    whole, kernel, layouts, arguments = writer.output, writer.kernel, writer.layouts, writer.arguments
    runs = loop_runs(kernel.shape, range(len(kernel.shape)), whole.strides())
    wide = [run for run in runs if 2 * hint(run[0]) > writer.target.lanes]
    along = next((run for run in wide if all(whole.strides_of(y)[run[1] or 0] == 1 for y in kernel.stores)), None)
    if not along or whole.gathers:
        return None
    match [value for value in whole.loads if whole.strides_of(value)[along[1] or 0] not in (0, 1)]:
        case [crossed] if occupies_memory(layouts[crossed]) and not isinstance(layouts[crossed].storage.op, ops.Bytes):
            across = next((run for run in wide if whole.strides_of(crossed)[run[1] or 0] == 1), None)
        case _:
            return None
    if not across:
        return None
    outer = [run for run in runs if run not in (along, across)]
    axes = [axis for _, axis in outer]
    counts = [*(extent for extent, _ in outer), ceil_div(across[0], _SIDE), ceil_div(along[0], _SIDE)]
    source = Hook("in", layouts, kernel.shape, [], returns=crossed)
    sink = Hook("out", layouts, kernel.shape, kernel.epilogue, given=crossed, stores=kernel.stores)
    arguments.add(rows=across[0], columns=along[0])
    variables = {
        "input": source.function(arguments, [*axes, along[1], across[1]]),
        "output": sink.function(arguments, [*axes, across[1], along[1]]),
        "digits": [(f"i{i}", arguments.size(f"n{i}", count)) for i, count in enumerate(counts)],
        "side": _SIDE,
    }
    tasks = writer.share(product(counts), product(kernel.shape) * (sink.cost + 4) // writer.target.lanes)
    return Launch("transposition", "transposition", tasks, variables)
