"""Summing gradients over a team, a bucket at a time, while the backward pass goes on."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from functools import partial
from itertools import accumulate, chain
from weakref import WeakKeyDictionary

from demitasse.runtime.executor import Executor, Interludes
from demitasse.runtime.memory import Memory
from demitasse.runtime.program import Program
from demitasse.runtime.session import pack
from demitasse.runtime.team import Bucket, Team

# Large enough that a sum's latency is small beside its transfer, and small enough that most nets have several.
BUCKET_FLOATS = 2**18


def _grouped(gradients: Mapping[str, Memory]) -> list[list[str]]:
    groups: list[list[str]] = []
    floats = BUCKET_FLOATS
    for name, memory in gradients.items():
        if floats >= BUCKET_FLOATS:
            groups.append([])
            floats = 0
        groups[-1].append(name)
        floats += math.prod(memory.shape)
    return groups


def _bucket(memories: Mapping[str, Memory]) -> Bucket:
    arrays, block = pack({name: memory.shape for name, memory in memories.items()})
    block[...] = 0
    for name, memory in memories.items():
        arrays[name][...] = memory.read()
        memory.adopt(arrays[name])
    return Bucket(list(memories.values()), block)


class GradientSums:
    """The buckets and their order follow from the net alone, as ranks may run different programs."""

    def __init__(self, gradients: Mapping[str, Memory]) -> None:
        """By the names that programs know them by, from the net's last layer to its first."""
        self._names = _grouped(gradients)
        self._buckets = [_bucket({name: gradients[name] for name in names}) for names in self._names]
        self._started = 0
        self._ready: WeakKeyDictionary[Executor, dict[int, int]] = WeakKeyDictionary()

    def _ready_after(self, program: Program, at_each_gradient: bool) -> dict[int, int]:
        """The counts of steps at which to pause, each with how many of the first buckets are then complete."""
        done = {
            program.buffers[index].name: number
            for number, step in enumerate(program.steps, 1)
            for index, _ in step.pointers
            if program.buffers[index].kind == "state"
        }
        by_bucket = [[done.get(name, 1) for name in names] for names in self._names]
        ends = list(accumulate(map(max, by_bucket), max))
        stops = chain(*by_bucket) if at_each_gradient else ends
        return {stop: bisect_right(ends, stop) for stop in sorted(stops) if stop >= ends[0]}

    def interludes(self, team: Team, executor: Executor) -> Interludes:
        """What to do during the run that is about to complete the gradients."""
        if executor not in self._ready:
            self._ready[executor] = self._ready_after(executor.program, team.needs_advancing)
        for bucket in self._buckets:
            team.stage(bucket)
        return {stop: partial(self._start, team, count) for stop, count in self._ready[executor].items()}

    def _start(self, team: Team, count: int) -> None:
        while self._started < count:
            team.start_sum(self._buckets[self._started])
            self._started += 1
        team.advance_sums()

    def finish(self, team: Team) -> None:
        for bucket in self._buckets[self._started :]:
            team.stage(bucket)
        self._start(team, len(self._buckets))
        team.finish_sums()
        self._started = 0
