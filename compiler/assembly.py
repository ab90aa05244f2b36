"""Turning scheduled kernels into a program: their source, their buffers, and the table of steps."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from graphlib import TopologicalSorter

from demitasse.codegen.arguments import Fault, Scratch
from demitasse.codegen.emit import emit
from demitasse.compiler import work
from demitasse.compiler.definition import LayerDefinition
from demitasse.compiler.options import Options
from demitasse.compiler.passes.in_place import share_in_place
from demitasse.compiler.passes.memory import Lifetime, plan_memory, scratch_runs
from demitasse.ir import ops
from demitasse.ir.layout import Layout, allocated_shape
from demitasse.ir.schedule import Schedule
from demitasse.ir.value import Op, Value
from demitasse.runtime.program import FAULT_FLOATS, THREADS, Buffer, Count, Kind, Program, Step
from demitasse.support.sizes import Shape, Size, hint, maximum, symbol

_KINDS: dict[type[Op], Kind] = {
    ops.Input: "input",
    ops.Bytes: "input",
    ops.Output: "output",
    ops.Parameter: "parameter",
    ops.Prepared: "prepared",
    ops.State: "state",
}


def assemble(
    schedule: Schedule,
    inputs: Mapping[str, Shape],
    options: Options,
    layers: Sequence[LayerDefinition],
    sources: dict[str, int],
) -> Program:
    """Kernel sources not yet in `sources` are added to it, with their numbers."""
    graph, owners, threads = schedule.graph, share_in_place(schedule), symbol(THREADS, options.threads)
    buffers: dict[Hashable, Buffer] = {("input", name): Buffer(name, "input", shape) for name, shape in inputs.items()}

    sole_stores = {kernel.stores[0]: kernel.members for kernel in schedule.kernels if len(kernel.stores) == 1}

    def origins_of(stored: Value) -> list[int]:
        return sorted({origin for value in sole_stores.get(stored, [stored]) for origin in graph.origins[value]})

    def buffer_of(storage: Value, step: int) -> Hashable:
        if isinstance(storage.op, ops.Source | ops.Output):
            key = (_KINDS[type(storage.op)], storage.op.name)
            buffers.setdefault(key, Buffer(storage.op.name, key[0], storage.shape))
            return key
        owner = owners.get(storage, storage)
        name = next((top for origin in origins_of(owner)[::-1] for top in layers[origin].tops), "temporary")
        buffers[owner] = replace(
            buffers.get(owner) or Buffer(name, "arena", allocated_shape(schedule.layouts[owner]), step), last=step
        )
        return owner

    def pointer(place: Layout | Scratch | Fault, step: int) -> tuple[Hashable, Size]:
        if isinstance(place, Layout):
            return buffer_of(place.storage, step), place.offset
        if isinstance(place, Scratch):
            buffers["scratch", step] = Buffer("scratch", "arena", (threads, place.floats), step, step)
            return ("scratch", step), 0
        buffers["fault", step] = Buffer("fault", "fault", (FAULT_FLOATS,), step, step)
        return ("fault", step), 0

    for result in graph.results:
        key = buffer_of(schedule.layouts[result].storage, 0)
        buffers[key] = replace(buffers[key], is_result=True)
    launches = []
    for step, kernel in enumerate(schedule.kernels):
        emitted = emit(kernel, schedule.layouts, options.target, threads, options.tuning == "force")
        launches.append((emitted, [pointer(place, step) for place in emitted.arguments.pointers.values()]))

    for key, sharers in _shared_scratch(buffers, len(launches)).items():
        for step in sharers:
            emitted, pointers = launches[step]
            emitted.arguments.add(scratch_pitch=buffers[key].shape[1])
            pointers[pointers.index((("scratch", step), 0))] = (key, 0)
    buffers = _placed(buffers)
    numbers = {key: number for number, key in enumerate(buffers)}
    steps: list[Step] = []
    counts, after = [], _dependencies(schedule)
    for kernel, (emitted, pointers) in zip(schedule.kernels, launches, strict=True):
        if kernel.anchor and isinstance(op := kernel.anchor.op, ops.Nonzero):
            counts.append(Count(str(op.count), len(steps), numbers[kernel.anchor], kernel.anchor.count - 1))
        origins = sorted({origin for value in kernel.members for origin in graph.origins[value]})
        steps.append(
            Step(
                kernel=sources.setdefault(emitted.source, len(sources)),
                algorithm=emitted.algorithm,
                layers=tuple(layers[origin].proto.name for origin in origins),
                tasks=emitted.tasks,
                pointers=tuple((numbers[key], offset) for key, offset in pointers),
                sizes=tuple(emitted.arguments.sizes.values()),
                block_threads=emitted.block_threads,
                starts_early=emitted.starts_early,
                after=after[len(steps)],
                operations=work.operations(kernel),
                traffic=work.traffic(kernel, schedule.layouts),
                calls=tuple(sources.setdefault(source, len(sources)) for source in emitted.calls),
            )
        )
    return Program(tuple(buffers.values()), tuple(steps), counts=tuple(counts))


def _dependencies(schedule: Schedule) -> list[tuple[int, ...]]:
    """For each kernel, the earlier ones whose results it reads, perhaps through views and Concats."""
    makers = {value: {step} for step, kernel in enumerate(schedule.kernels) for value in kernel.members}
    for value in schedule.graph:
        if value not in makers:
            makers[value] = {step for part in value.inputs for step in makers[part]}
    return [tuple(sorted({step for read, _ in kernel.reads() for step in makers[read]})) for kernel in schedule.kernels]


def _shared_scratch(buffers: dict[Hashable, Buffer], steps: int) -> dict[Hashable, list[int]]:
    """Merge the scratch buffers of neighbouring steps. Returns the steps that use each."""
    scratch = {step: buffers.pop(("scratch", step)) for step in range(steps) if ("scratch", step) in buffers}
    others = [_lifetime(buffer) for buffer in buffers.values() if buffer.kind == "arena"]
    shared: dict[Hashable, list[int]] = {}
    for run in scratch_runs(others, {step: hint(buffer.bytes) for step, buffer in scratch.items()}):
        threads, pitch = scratch[run[0]].shape[0], reduce(maximum, dict.fromkeys(scratch[s].shape[1] for s in run))
        buffers["scratch", run[0]] = Buffer("scratch", "arena", (threads, pitch), run[0], run[-1])
        shared["scratch", run[0]] = run
    return shared


def _lifetime(buffer: Buffer) -> Lifetime:
    return Lifetime(hint(buffer.bytes), buffer.first, buffer.last)


def _placed(buffers: dict[Hashable, Buffer]) -> dict[Hashable, Buffer]:
    """The same buffers with those of the arena last, each after all that it lies above."""
    placed = {key: buffer for key, buffer in buffers.items() if buffer.kind != "arena"}
    keys = [key for key in buffers if key not in placed]
    below = plan_memory([_lifetime(buffers[key]) for key in keys])
    order = TopologicalSorter(dict(enumerate(below))).static_order()
    numbers: dict[int, int] = {}
    for index in order:
        numbers[index] = len(placed)
        placed[keys[index]] = replace(buffers[keys[index]], above=tuple(numbers[other] for other in below[index]))
    return placed
