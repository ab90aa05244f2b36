from demitasse.compiler.passes.static import split_prepare
from demitasse.ir import build, ops
from demitasse.ir.text import op_name
from demitasse.support.sizes import symbol
from helpers import assert_leaves_alone, assert_text, given, graph, parameter

x, w = given("x", symbol("n", 1), 3), parameter("w", 1, 3)


def test_work_on_weights_alone_moves_out():
    prepare, main = split_prepare(graph(y=x * build.exp(w) + 1))
    assert_text(
        prepare,
        """
        %0 = parameter("w") : 1x3
        %1 = exp(%0) : 1x3
        %2 = output(%1, "prepared0") : 1x3
        """,
    )
    assert_text(
        main,
        """
        %0 = input("x") : nx3
        %1 = prepared("prepared0") : 1x3
        %2 = mul(%0, %1) : nx3
        %3 = add(%2, 1) : nx3
        %4 = output(%3, "y") : nx3
        """,
    )


def test_each_result_is_stored_as_soon_as_it_is_known():
    prepare, _ = split_prepare(graph(y=x * build.exp(w) + build.tanh(parameter("b", 1, 3))))
    assert [op_name(value.op) for value in prepare] == ["parameter", "exp", "output", "parameter", "tanh", "output"]


def test_a_broadcast_is_not_stored():
    prepare, _ = split_prepare(graph(y=given("x", 1000, 3) + build.broadcast(w, (1000, 3))))
    assert [result.shape for result in prepare.results] == [(1, 3)]


def test_state_and_free_sizes_are_left_alone():
    before = graph(y=x * build.exp(ops.State((1, 3), "s")()) / x.shape[0] + build.arange(x.shape[0], 0, 2))
    assert_leaves_alone(lambda each: split_prepare(each)[1], before)
