"""Which values share a kernel, and which share a buffer. A kernel is written "prologue [anchor] epilogue"."""

from demitasse.compiler.passes.fusion import fuse
from demitasse.compiler.passes.in_place import share_in_place
from demitasse.compiler.passes.layout import insert_copies
from demitasse.compiler.passes.storage import assign_storage
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph
from demitasse.ir.text import op_name
from helpers import given, graph, parameter, windows

x, image = given("x", 4, 4), given("image", 1, 8, 6, 6)


def schedule(before):
    return fuse(*assign_storage(*insert_copies(before)))


def kernels(before):
    def text(value, kernel):
        return f"[{op_name(value.op)}]" if value is kernel.anchor else op_name(value.op)

    return [" ".join(text(value, kernel) for value in kernel.members) for kernel in schedule(before).kernels]


def shared(before):
    return [(op_name(new.op), op_name(old.op)) for new, old in share_in_place(schedule(before)).items()]


def conv(x, size):
    return tuned.Gemm(windows(size), 8, 1, tuned.Tile(4, 1))(x, parameter("w", 1, 1, size, size, 8, 8))


def rows(x):
    return build.reduce("sum", x, [1])


def test_a_diamond_of_elementwise_work_is_one_kernel():
    a = abs(x)
    assert kernels(graph(y=build.exp(a) + build.log(a))) == ["abs exp log add output"]


def test_work_joins_a_reduction_on_both_sides():
    assert kernels(graph(y=build.sqrt(rows(x * x)))) == ["mul [reduce] sqrt output"]


def test_work_on_another_shape_stays_apart():
    assert kernels(graph(y=x / rows(x))) == ["[reduce]", "div output"]


def test_a_value_read_at_other_indices_is_stored_first():
    a = abs(x)
    assert kernels(graph(y=a + build.transpose(a, (1, 0)))) == ["abs", "add output"]


def test_only_a_pointwise_convolution_takes_a_prologue():
    assert kernels(graph(y=conv(abs(image), 3))) == ["abs", "[gemm]", "output"]


def test_an_anchor_that_would_repeat_or_hold_too_much_takes_no_prologue():
    def takes_prologue(op, channels, *weights):
        pixels = build.move_axis(given("pixels", 1, 6, 6, channels), 3, 1)
        return any(kernel.prologue for kernel in schedule(graph(y=op(abs(pixels), *weights))).kernels)

    assert takes_prologue(tuned.Spread(windows(3, 2), "sum", (13, 13)), 8)
    assert not takes_prologue(tuned.Spread(windows(3), "sum", (8, 8)), 8)
    pointwise = tuned.Gemm(windows(1), 8, 1, tuned.Tile(4, 1))
    assert takes_prologue(pointwise, 512, parameter("w", 1, 1, 512, 8))
    assert not takes_prologue(pointwise, 4096, parameter("w", 1, 1, 4096, 8))


def test_a_residual_sum_joins_the_later_convolution():
    a = conv(abs(image), 3)
    before = graph(y=conv(build.maximum(conv(a, 1) + a, 0), 3))
    assert kernels(before) == ["abs", "[gemm]", "[gemm] add max", "[gemm]", "output"]
    assert shared(before) == []  # the kernel that would overwrite `a` reads all its channels for each result


def test_an_assignment_waits_for_every_reader():
    state = ops.State((4, 4), "state")()
    before = Graph([ops.Output("a")(abs(new := state + x)), ops.Output("b")(rows(state)), ops.Assign()(state, new)])
    assert kernels(before)[-1] == "assign"


def test_a_dying_value_is_overwritten():
    a = build.exp(x)
    b = a / rows(a)
    assert shared(graph(y=build.transpose(b, (1, 0)))) == [("div", "exp")]


def test_a_value_read_later_or_at_other_indices_is_not_overwritten():
    a = build.exp(x)
    b = a / rows(a)
    assert shared(graph(y=build.transpose(b, (1, 0)) + a)) == []
    assert shared(graph(y=build.transpose(a + build.transpose(a, (1, 0)), (1, 0)))) == []
