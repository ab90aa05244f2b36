import random

import pytest

import demitasse
from demitasse.compiler.passes.pieces import hoist_running_sums, in_pieces
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph
from demitasse.support.sizes import Bindings
from helpers import (
    assert_leaves_alone,
    assert_rewrites,
    assert_same_values,
    conv,
    given,
    graph,
    inputs,
    layer,
    model,
    normal,
    parameter,
    pool,
    windows,
)

halve = ops.Pool("max", windows(2, 2))


def forced(before):
    return in_pieces(before, 0, force=True)


def test_each_piece_goes_through_the_whole_stage():
    y = halve(ops.Conv(windows(3))(given("x", 5, 2, 6, 6), parameter("w", 3, 2, 3, 3)))
    assert_rewrites(
        forced,
        graph(y=y, total=build.reduce("sum", y, (0,))),
        """
        %0 = input("x") : 5x2x6x6
        %1 = parameter("w") : 3x2x3x3
        %2 = slice(%0, starts=[0,0,0,0], steps=[1,1,1,1]) : 3x2x6x6
        %3 = conv(%2, %1, windows=[k3,k3]) : 3x3x4x4
        %4 = pool(%3, function=max, windows=[k2s2,k2s2]) : 3x3x2x2
        %5 = reduce(%4, function=sum, axes=[0]) : 1x3x2x2
        %6 = slice(%0, starts=[3,0,0,0], steps=[1,1,1,1]) : 2x2x6x6
        %7 = conv(%6, %1, windows=[k3,k3]) : 2x3x4x4
        %8 = pool(%7, function=max, windows=[k2s2,k2s2]) : 2x3x2x2
        %9 = reduce(%8, function=sum, axes=[0]) : 1x3x2x2
        %10 = add(%5, %9) : 1x3x2x2
        %11 = concat(%4, %8, axis=0) : 5x3x2x2
        %12 = output(%11, "y") : 5x3x2x2
        %13 = output(%10, "total") : 1x3x2x2
        """,
    )


@pytest.mark.parametrize(("batch", "cache_bytes"), [(1, 64), (8, 2**20)])
def test_one_image_or_a_batch_that_fits_is_left_alone(batch, cache_bytes):
    y = halve(ops.Conv(windows(3))(given("x", batch, 2, 6, 6), parameter("w", 3, 2, 3, 3)))
    assert_leaves_alone(lambda before: in_pieces(before, cache_bytes), graph(y=y))


def test_random_graphs_in_which_every_axis_looks_like_the_batch():
    split = 0
    for seed in range(150):
        pick, size = random.Random(seed).choice, 2 + seed % 3
        shape = (size,) * 4
        makers = [
            lambda a, b: ops.Pool("max", windows(3, 1, 1, 1))(a),
            lambda a, b: ops.Conv(windows(1))(a, build.reduce("max", b, (2, 3))),
            lambda a, b: a * ops.ConvFilters(windows(1), 1)(a, b),
            lambda a, b: a - build.reduce("sum", b, (0, 2)),
            lambda a, b: a + build.transpose(b, (1, 0, 3, 2)),
            lambda a, b: build.tanh(a) * build.transpose(b, (0, 3, 2, 1)),
            lambda a, b: build.narrow(build.concat([a, b], 1), 1, 1, a.shape[1]),
            lambda a, b: build.narrow(build.concat([a, b], 0), 0, 1, a.shape[0]),
            lambda a, b: ops.LRN(3, 1.0, 0.75, 1.0)(a),
        ]
        values = [given("x", *shape), given("z", *shape)]
        for _ in range(12):
            values.append(pick(makers)(values[-1], pick(values)))
        before = graph(y=values[-1], other=pick(values))
        after = forced(before)
        split += after is not before
        assert_same_values(before, after)
    assert split > 50


def test_state_is_not_overwritten_before_the_last_piece_has_read_it():
    filters = ops.State((3, 2, 3, 3), "w")()
    convolved, assign = ops.Conv(windows(3))(given("x", 4, 2, 6, 6), filters), ops.Assign()(filters, filters * 2)
    early = Graph([ops.Output("first")(convolved), assign]).origins
    after = list(forced(Graph([assign, ops.Output("y")(halve(convolved))], early).without_dead()))
    kinds = [type(value.op) for value in after if isinstance(value.op, ops.Conv | ops.Assign)]
    assert kinds == [ops.Conv, ops.Conv, ops.Assign]


def test_a_running_sum_is_kept_as_its_terms_lie():
    a, b = (build.transpose(given(name, 2, 3), (1, 0)) for name in "ab")
    assert_rewrites(
        hoist_running_sums,
        graph(y=tuned.RunningSum()(a, b)),
        """
        %0 = input("a") : 2x3
        %1 = input("b") : 2x3
        %2 = add(%0, %1) : 2x3
        %3 = transpose(%2, order=[1,0]) : 3x2
        %4 = output(%3, "y") : 3x2
        """,
    )


def test_a_plan_made_for_a_large_batch_is_smaller_and_takes_any_other(folder):
    body = conv("x", "wide", 32, "kernel_size: 3") + layer("ReLU", "wide", "wide", name="relu")
    files = model(folder, inputs(x=(48, 3, 50, 50)) + body + pool("wide", "y", "pool: MAX kernel_size: 5 stride: 5"))
    files.compile(threads=1).save("net.plan")
    net = demitasse.load("net.plan")
    assert net.memory.arena_bytes < 4 * 48 * 32 * 48 * 48 / 3
    for batch in (48, 1, 7, 50):
        files.check(net, x=normal(batch, 3, 50, 50))
    program = net.plan.main
    sizes = (Bindings(program.symbols_for({"x": (batch, 3, 50, 50)}, 1)) for batch in range(49))
    arenas = [program.arena_layout(size)[1] for size in sizes]
    assert arenas == sorted(arenas)
