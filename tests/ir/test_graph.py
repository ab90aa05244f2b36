import pytest

from demitasse.ir import build, ops
from demitasse.ir.graph import Graph
from demitasse.ir.text import graph_text
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import symbol
from helpers import assert_text, given, graph, parameter, windows


def test_text_form():
    x = given('a "b"\n', symbol("n", 1), 4, symbol("h", 9), 9)
    y = ops.Conv(windows(3, 2, 1, 0, dilation=2), groups=2)(x, parameter("w", 6, 2, 3, 3))
    assert_text(
        graph(y=build.reduce("sum", y * 0.5, (2, 3))),
        r"""
        %0 = input("a "b"\n") : nx4xhx9
        %1 = parameter("w") : 6x2x3x3
        %2 = conv(%0, %1, windows=[k3s2d2p1:0,k3s2d2p1:0], groups=2) : nx6x(div(h,2)-1)x3
        %3 = mul(%2, 0.5) : nx6x(div(h,2)-1)x3
        %4 = reduce(%3, function=sum, axes=[2,3]) : nx6x1x1
        %5 = output(%4, "y") : nx6x1x1
        """,
    )


def test_a_rewritten_value_keeps_the_layers_that_it_came_from():
    x = given("x", 3)
    inner = build.log(x)
    outer = build.exp(inner)
    before = Graph([ops.Output("y")(outer)], {x: frozenset(), inner: frozenset([0]), outer: frozenset([1])})
    after = before.rewrite(lambda value, rewriting: abs(x) if value.op == Map("exp") else None)
    assert graph_text(after, "ab".__getitem__).splitlines()[1] == '%1 = abs(%0) : 3  # "a", "b"'
    assert list(before)[:3] == [x, inner, outer]


def test_a_rule_that_finds_nothing_gives_the_same_graph():
    before = graph(y=abs(given("x", 3)))
    assert before.rewrite(lambda value, rewriting: None) is before


def test_a_rule_may_not_change_a_shape():
    with pytest.raises(ValueError, match="a rewrite turned"):
        graph(y=abs(given("x", 3))).rewrite(lambda value, rewriting: build.total(value))


def test_users_are_the_edges():
    x = given("x", 3)
    square = x * x
    y = square + x
    assert graph(y=y).users(x) == [square, y]


def test_a_long_chain_needs_no_recursion():
    y = given("x", 3)
    for _ in range(3000):
        y = abs(y)
    assert len(graph(y=y).rewrite(lambda value, rewriting: value.op(*value.inputs))) == 3002


def test_verify_finds_wrong_shapes_and_order():
    x = given("x", 3)
    with pytest.raises(ValueError, match="shape"):
        graph(y=Value(Map("abs"), (x,), (4,))).verify()
    y = ops.Output("y")(x)
    with pytest.raises(ValueError, match="before"):
        Graph([y], dict.fromkeys([y, x], frozenset())).verify()


def test_a_free_size_does_not_broadcast_even_if_it_is_expected_to_be_one():
    with pytest.raises(ValueError, match="cannot broadcast"):
        given("a", symbol("n", 1)) + given("b", 3)
