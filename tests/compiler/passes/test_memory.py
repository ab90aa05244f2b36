import random
from dataclasses import replace
from functools import cache

import pytest
from random_nets import other_shapes, random_net

import demitasse
from demitasse.compiler.passes.memory import Lifetime, plan_memory, scratch_runs
from demitasse.support.sizes import Bindings
from helpers import conv, inputs, layer, memory_faults, write


def report(lifetimes, offsets, steps):
    """What `inspect --json` would say."""
    rows = [{"shape": [0], "offset": offset, **vars(each)} for each, offset in zip(lifetimes, offsets, strict=True)]
    live = [sum(each.size for each in lifetimes if each.first <= step <= each.last) for step in range(steps)]
    arena = max((row["offset"] + row["size"] for row in rows), default=0)
    return {"buffers": rows, "kernels": [None] * steps, "arena_bytes": arena, "lower_bound_bytes": max(live, default=0)}


def stacked(lifetimes, below):
    @cache
    def offset(index):
        return max((offset(other) + lifetimes[other].size for other in below[index]), default=0)

    return list(map(offset, range(len(lifetimes))))


def test_the_checker_finds_each_kind_of_fault():
    pair = [Lifetime(128, 0, 1), Lifetime(64, 1, 2)]
    assert memory_faults(report(pair, [0, 128], 3), 1.05) == []
    for wrong, part in [
        (report(pair, [0, 64], 3), "overlap at step 1"),
        (report(pair, [0, 132], 3), "misaligned"),
        (report(pair, [0, 192], 3), "more than 1.05 times"),
        (report(pair, [0, 128], 2), "does not live within"),
        (report(pair, [0, 128], 3) | {"arena_bytes": 128}, "outside the arena"),
        (report(pair, [0, 128], 3) | {"lower_bound_bytes": 256}, "the lower bound is 192"),
    ]:
        (fault,) = memory_faults(wrong, 1.05)
        assert part in fault


def test_a_chain_reaches_the_lower_bound():
    chain = [Lifetime(64 * size, step, step + 1) for step, size in enumerate([5, 3, 4, 4, 1, 7])]
    assert memory_faults(report(chain, stacked(chain, plan_memory(chain)), 7), 1) == []


@pytest.mark.parametrize("seed", range(10))
def test_an_order_holds_for_any_sizes(seed):
    draw = random.Random(seed).randrange
    lifetimes = [Lifetime(64 * draw(50), first, first + draw(6)) for first in (draw(20) for _ in range(40))]
    below = plan_memory(lifetimes)
    for _ in range(4):
        assert memory_faults(report(lifetimes, stacked(lifetimes, below), 25)) == []
        lifetimes = [replace(each, size=64 * draw(500)) for each in lifetimes]


@pytest.mark.parametrize("seed", range(10))
def test_plans_of_random_nets_at_other_sizes(folder, seed):
    text, shape = random_net(seed, folder, steps=12)
    program = demitasse.compile(write("net.prototxt", text), dynamic=True, threads=2).plan.main
    for threads, other in enumerate([shape, *other_shapes(seed, shape)], 1):
        free = zip(program.shapes("input")["data"], other, strict=True)
        size = Bindings({"threads": threads} | {str(name): value for name, value in free})
        if any(guard.violation(size) for guard in program.guards):
            continue
        offsets, arena = program.arena_layout(size)
        # Lifetimes are taken from the steps themselves, not from the planner's own record.
        uses = [[n for n, step in enumerate(program.steps) if index in dict(step.pointers)] for index in offsets]
        sizes = [size(program.buffers[index].bytes) for index in offsets]
        lifetimes = [Lifetime(each, steps[0], steps[-1]) for each, steps in zip(sizes, uses, strict=True)]
        assert memory_faults(report(lifetimes, offsets.values(), len(program.steps)) | {"arena_bytes": arena}) == []


def test_a_residual_net_is_near_its_lower_bound(folder):
    text = inputs(x=(1, 3, 64, 64)) + conv("x", "b0", 64, "kernel_size: 3")
    for i in range(4):
        text += conv(f"b{i}", f"narrow{i}", 16) + conv(f"narrow{i}", f"mixed{i}", 16, "kernel_size: 3 pad: 1")
        text += conv(f"mixed{i}", f"wide{i}", 64) + layer("Eltwise", f"b{i} wide{i}", f"b{i + 1}")
    memory = demitasse.compile(write("net.prototxt", text), threads=2).memory
    assert memory_faults(memory.as_dict(), 1.05) == []
    assert memory.arena_bytes < memory.unplanned_bytes / 4


def test_scratch_is_shared_where_that_costs_little():
    buffers = [Lifetime(10**7, 0, 6), Lifetime(9 * 10**7, 2, 2)]
    assert scratch_runs(buffers, dict.fromkeys((0, 1, 3, 6), 2 * 10**7)) == [[0, 1], [3, 6]]
    assert scratch_runs(buffers, dict.fromkeys((0, 1, 3, 6), 1000)) == [[0, 1, 3, 6]]
    assert scratch_runs([], {}) == []
