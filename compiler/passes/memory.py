"""Placing buffers in one arena, so that two that are live at the same step never overlap."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from demitasse.runtime.program import aligned

_SHARING_BYTES = 2**20  # by which sharing scratch may raise the peak
_LONGEST_RUN = 64  # steps: their sizes nest in one expression
_ATTEMPTS = 200
_CLOSE_ENOUGH = 1.01  # of the lower bound
_EFFORT = 400_000  # neighbour visits to spend on attempts after the first, which keeps huge nets quick to compile


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int
    last: int


def _neighbours(buffers: Sequence[Lifetime]) -> tuple[list[list[int]], int]:
    """For each buffer, those live at the same time; and the most that is live at once."""
    neighbours: list[list[int]] = [[] for _ in buffers]
    live: list[int] = []
    peak = 0
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].first):
        live = [other for other in live if buffers[other].last >= buffers[index].first]
        neighbours[index] += live
        for other in live:
            neighbours[other].append(index)
        live.append(index)
        peak = max(peak, sum(aligned(buffers[other].size) for other in live))
    return neighbours, peak


def _first_fit(order: list[int], sizes: list[int], neighbours: list[list[int]]) -> list[int]:
    offsets = [-1] * len(sizes)
    for index in order:
        offset = 0
        for start, other in sorted((offsets[other], other) for other in neighbours[index] if offsets[other] >= 0):
            if start >= offset + sizes[index]:
                break
            offset = max(offset, start + sizes[other])
        offsets[index] = offset
    return offsets


def scratch_runs(buffers: Sequence[Lifetime], scratch: Mapping[int, int]) -> list[list[int]]:
    """Of the steps that want so much `scratch`, the runs that can share one buffer at little cost in memory.

    Each thread's part of it then stays in that thread's cache, where at a new address it may lie in another's.
    """
    changes = [0] * (max([*scratch, *(buffer.last for buffer in buffers)], default=0) + 2)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    live = list(accumulate(changes))
    peak = max(size + scratch.get(step, 0) for step, size in enumerate(live))
    runs: list[list[int]] = []
    beside = largest = 0
    for step, size in scratch.items():
        if runs:
            beside, largest = max(beside, *live[runs[-1][-1] : step + 1]), max(largest, size)
        if runs and beside + largest <= peak + _SHARING_BYTES and len(runs[-1]) < _LONGEST_RUN:
            runs[-1].append(step)
        else:
            runs.append([step])
            beside, largest = live[step], size
    return runs


def plan_memory(buffers: Sequence[Lifetime]) -> list[tuple[int, ...]]:
    """For each buffer, the ones it must lie above.

    That order, unlike the offsets it gives, stays valid when the sizes change. Buffers are placed largest first; while
    the arena is above the lower bound, whatever sticks out is moved earlier in the order and all are placed again.
    """
    sizes = [max(aligned(buffer.size), 1) for buffer in buffers]
    neighbours, bound = _neighbours(buffers)
    order = sorted(range(len(buffers)), key=lambda index: -sizes[index])
    best: list[int] = []
    lowest = float("inf")
    generator = random.Random(0)
    for _ in range(1 + min(_ATTEMPTS, _EFFORT // (1 + sum(map(len, neighbours))))):
        offsets = _first_fit(order, sizes, neighbours)
        ends = [offset + size for offset, size in zip(offsets, sizes, strict=True)]
        if max(ends, default=0) < lowest:
            best, lowest = offsets, max(ends, default=0)
        protruding = [index for index in order if ends[index] > bound * _CLOSE_ENOUGH]
        if not protruding:
            break
        for index in protruding:
            position = order.index(index)
            order.insert(generator.randint(0, position), order.pop(position))
    return [tuple(other for other in neighbours[index] if best[other] < best[index]) for index in range(len(buffers))]
