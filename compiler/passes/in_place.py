"""Letting a kernel write over an operand that it is the last to read."""

from demitasse.ir import ops
from demitasse.ir.schedule import Schedule, occupies_memory
from demitasse.ir.value import Value


def is_temporary(storage: Value) -> bool:
    return bool(storage.inputs) and not isinstance(storage.op, ops.Output)


def share_in_place(schedule: Schedule) -> dict[Value, Value]:
    """For each stored value that can take over an earlier one's buffer, the first owner of that buffer."""
    layouts = schedule.layouts
    reads = [[read for read in kernel.reads() if occupies_memory(layouts[read[0]])] for kernel in schedule.kernels]
    last_use = {}
    for step, kernel in enumerate(schedule.kernels):
        for value in [*kernel.stores, *(value for value, _ in reads[step])]:
            last_use[layouts[value].storage] = step
    owners: dict[Value, Value] = {}
    for step, kernel in enumerate(schedule.kernels):
        # Read whole, and only at the element being written: so each element is gone before it is overwritten.
        dying = dict.fromkeys(value for value, _ in reads[step] if is_temporary(value) and last_use.get(value) == step)
        for value, same_index in reads[step]:
            if not same_index or layouts[value].storage is not value:
                dying.pop(layouts[value].storage, None)
        for stored in kernel.stores:
            dying.pop(layouts[stored].storage, None)
        for stored in kernel.stores:
            if layouts[stored].storage is stored and is_temporary(stored):
                donor = next((value for value in dying if layouts[value].strides == layouts[stored].strides), None)
                if donor:
                    del dying[donor]
                    owners[stored] = owners.get(donor, donor)
    return owners
