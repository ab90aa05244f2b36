"""Chaining a CPU's kernels, so that large images pass from one to the next a few rows at a time, inside the cache."""

import math
from dataclasses import replace
from itertools import pairwise

from demitasse.compiler.passes.algorithms import expected_shape
from demitasse.ir import ops, tuned
from demitasse.ir.schedule import Chain, Kernel, Schedule, rows_read, vertical_window
from demitasse.support.sizes import hint

_SPILLING = 0.25  # of the threads' caches: the least image that is worth keeping out of memory
_CACHE_SHARE = 0.5  # for a chain's rows and weights; more was slower
_LEAST_PIXELS = 48  # in a band, so that few tiles are ragged
_MOST_REPEATED = 1 / 16  # of an image's rows, where the threads' shares overlap
_MOST_STAGES = 8
_FORCED_BAND = 2


def _takes_rows(kernel: Kernel) -> bool:
    """Whether it can be told which rows to compute. An Assign's readers must have finished before it starts."""
    is_tuned = kernel.anchor and isinstance(kernel.anchor.op, tuned.Gemm | tuned.Crossed | tuned.Stencil)
    return bool(is_tuned) and len(kernel.shape) == 4 and not any(isinstance(v.op, ops.Assign) for v in kernel.stores)


def _feeds(schedule: Schedule, before: Kernel, after: Kernel) -> bool:
    """Whether all that the one stores is read by the other alone, in order of rows."""
    if not (before.anchor and after.anchor and _takes_rows(before) and _takes_rows(after)):
        return False
    if isinstance(before.anchor.op, tuned.Crossed):
        return False  # its last bits depend on where its tiles start, and so would on which thread took a band
    op, (x, *others) = after.anchor.op, after.anchor.inputs
    if isinstance(op, tuned.Stencil) and x.shape[2] == 1:
        return False  # hooks have no stride along an axis of 1, and a stencil finds its rows in the ring by that
    is_private = before.stores == [x] and schedule.graph.users(x) == [after.anchor] and x not in others
    return is_private and (not isinstance(op, tuned.Gemm) or op.is_pointwise) and schedule.layouts[x].storage is x


def _fits(chain: Chain, threads: int, cache_bytes: int) -> bool:
    """Whether its rows and weights stay in the cache, and the threads compute few rows twice."""
    floats = sum(hint(w.count) for stage in chain.stages if stage.anchor for w in stage.anchor.inputs[1:])
    repeated = 0
    for before, stage, ring in reversed(list(zip(chain.stages, chain.stages[1:], chain.rings, strict=False))):
        batch, channels, height, width = expected_shape(before.stores[0])
        floats += ring * width * channels
        repeated = rows_read(stage, repeated + 1) - vertical_window(stage).stride
        if repeated * (threads - 1) > _MOST_REPEATED * batch * height:
            return False
    return 4 * floats <= _CACHE_SHARE * cache_bytes


def _stages(kernel: Kernel) -> list[Kernel]:
    return kernel.stages if isinstance(kernel, Chain) else [kernel]


def chain_kernels(schedule: Schedule, threads: int, cache_bytes: int, force: bool = False) -> Schedule:
    """`cache_bytes` is one core's. With `force`, for tests, all that can be chained is."""
    kernels = schedule.kernels
    links = {
        place: 4 * math.prod(expected_shape(before.stores[0]))
        for place, (before, after) in enumerate(pairwise(kernels))
        if _feeds(schedule, before, after)
    }
    chained = list(kernels)  # for each kernel, what it has become part of
    for place in sorted(links, key=links.__getitem__, reverse=True):
        stages = [*_stages(chained[place]), *_stages(chained[place + 1])]
        band = _FORCED_BAND if force else math.ceil(_LEAST_PIXELS / expected_shape(stages[-1].stores[0])[3])
        chain = Chain.of(stages, band)
        if _fits(in_pairs := Chain.of(stages, band + band % 2), threads, cache_bytes):
            chain = in_pairs  # a depthwise tile may have two rows
        pays = links[place] >= _SPILLING * threads * cache_bytes and _fits(chain, threads, cache_bytes)
        if len(stages) <= _MOST_STAGES and (force or pays):
            first = kernels.index(stages[0])
            chained[first : first + len(stages)] = [chain] * len(stages)
    return replace(schedule, kernels=list(dict.fromkeys(chained)))
