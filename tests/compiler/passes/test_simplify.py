from demitasse.compiler.passes.simplify import simplify
from demitasse.ir import build, ops
from demitasse.ir.graph import Graph
from helpers import assert_leaves_alone, assert_rewrites, given, graph

x = given("x", 2, 3, 4)


def test_identities_go_and_views_compose():
    y = build.reshape(build.reshape((x * 1 + 0) ** 1, (6, 4)), (4, 3, 2))
    assert_rewrites(
        simplify,
        graph(y=build.transpose(build.transpose(y, (1, 2, 0)), (0, 2, 1))),
        """
        %0 = input("x") : 2x3x4
        %1 = reshape(%0) : 4x3x2
        %2 = transpose(%1, order=[1,0,2]) : 3x4x2
        %3 = output(%2, "y") : 3x4x2
        """,
    )


def test_common_values_merge_and_dead_ones_go():
    assert_rewrites(
        simplify,
        Graph([ops.Output("y")(abs(x * 2) + abs(x * 2))], dict.fromkeys([x, build.exp(x)], frozenset())),
        """
        %0 = input("x") : 2x3x4
        %1 = mul(%0, 2) : 2x3x4
        %2 = abs(%1) : 2x3x4
        %3 = add(%2, %2) : 2x3x4
        %4 = output(%3, "y") : 2x3x4
        """,
    )


def test_look_alikes_stay():
    namesake = ops.Parameter(x.shape, "x")()
    assert_leaves_alone(simplify, graph(a=1 / x, b=0 - x, c=x * 0, d=x - namesake, e=namesake - x))
