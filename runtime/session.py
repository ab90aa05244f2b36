"""A plan together with its prepared weights, ready to run."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from demitasse.runtime.cpu_executor import CpuExecutor
from demitasse.runtime.executor import Executor
from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.runtime.native import Array, allocate
from demitasse.runtime.plan import Plan
from demitasse.runtime.program import Program, Step, aligned
from demitasse.support.sizes import hints


def pack(shapes: Mapping[str, tuple[int, ...]], block: Array | None = None) -> tuple[dict[str, Array], Array]:
    """Arrays of these shapes, end to end in one block with each on a cache line, and that block."""
    lengths = [aligned(4 * math.prod(shape)) // 4 for shape in shapes.values()]
    block = allocate(sum(lengths), "the weights") if block is None else block
    arrays, start = {}, 0
    for (name, shape), length in zip(shapes.items(), lengths, strict=True):
        arrays[name] = block[start : start + math.prod(shape)].reshape(shape)
        start += length
    return arrays, block


def _affected(program: Program, changed: Collection[str]) -> list[Step]:
    """The steps that read these parameters, and all that pass values to or from those."""
    touching: dict[int, list[int]] = {}
    for number, step in enumerate(program.steps):
        for index, _ in step.pointers:
            touching.setdefault(index, []).append(number)
    pending = [i for i, buffer in enumerate(program.buffers) if buffer.kind == "parameter" and buffer.name in changed]
    found: set[int] = set()
    while pending:
        for number in touching.pop(pending.pop(), ()):
            found.add(number)
            pending += [i for i, _ in program.steps[number].pointers if program.buffers[i].kind == "arena"]
    return [program.steps[number] for number in sorted(found)]


class Session:
    def __init__(self, plan: Plan, threads: int, prepared: Mapping[str, Array] | None = None, gpu: int = 0) -> None:
        """`gpu` says which, if the plan is for one."""
        self.plan, self.threads, self._gpu = plan, threads, gpu
        self.parameters = set(plan.prepare.shapes("parameter"))
        shapes = {name: hints(shape) for name, shape in plan.prepare.shapes("output").items()}
        self.prepared = NamedArrays(pack(shapes)[0] if prepared is None else prepared)

    def _executor(self, program: Program, fixed: NamedArrays) -> Executor:
        if not self.plan.platform.is_gpu:
            return CpuExecutor(program, self.plan.libraries, self.threads, fixed)
        from demitasse.runtime.gpu import open_gpu
        from demitasse.runtime.gpu_executor import GpuExecutor

        return GpuExecutor(program, self.plan.libraries, open_gpu(self._gpu), fixed)

    @cached_property
    def executor(self) -> Executor:
        return self._executor(self.plan.main, self.prepared)

    def prepare(self, parameters: Mapping[str, Array | Memory], changed: Collection[str] | None = None) -> None:
        """Compute the prepared weights, or only those that depend on the `changed` parameters."""
        program = self.plan.prepare
        only = None if changed is None else _affected(program, changed)
        if only != [] and program.steps:
            given = {**self.plan.constants, **parameters}
            fixed = {name: given[name] for name in self.parameters}
            fixed |= {name: np.ascontiguousarray(x) for name, x in fixed.items() if not isinstance(x, Memory)}
            executor = self._executor(program, NamedArrays(fixed))
            executor.run_into(executor.bind(()), {}, self.prepared.memories, NamedArrays(), only)
