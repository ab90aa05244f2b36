"""Copies where a layout does not suit, and none for Concat and Slice."""

from demitasse.compiler.passes.layout import insert_copies
from demitasse.compiler.passes.storage import assign_storage
from demitasse.ir import build, ops, tuned
from demitasse.ir.layout import Layout
from demitasse.support.sizes import minimum, symbol
from helpers import assert_leaves_alone, assert_text, given, graph, windows

x = given("x", 2, 3, 4, 4)
pool = tuned.Stencil(windows(1), 3, "max")


def stored(before):
    return assign_storage(*insert_copies(before))


def test_only_the_ends_of_a_tuned_chain_are_copied():
    assert_text(
        insert_copies(graph(y=build.as_matrix(pool(abs(pool(x))), 1)))[0],
        """
        %0 = input("x") : 2x3x4x4
        %1 = copy(%0, channels_last=True) : 2x3x4x4
        %2 = stencil(%1, windows=[k1,k1], outputs=3, function=max) : 2x3x4x4
        %3 = abs(%2) : 2x3x4x4
        %4 = stencil(%3, windows=[k1,k1], outputs=3, function=max) : 2x3x4x4
        %5 = copy(%4) : 2x3x4x4
        %6 = reshape(%5) : 2x48
        %7 = output(%6, "y") : 2x48
        """,
    )


def test_an_image_on_its_way_out_is_turned_before_it_grows_or_its_few_channels_are_combined():
    def turned(then):
        after, _ = insert_copies(graph(y=then(pool(x))))
        return [value.shape for value in after if value.op == tuned.Copy()]

    def enlarged(image, rows):
        return ops.Gather(2)(image, given("rows", 1, 1, rows, 1))

    assert turned(lambda image: abs(enlarged(image, 16))) == [x.shape]
    assert turned(lambda image: image / build.reduce("sum", image, [1])) == [x.shape]
    assert turned(lambda image: build.reduce("sum", image, [1])) == []
    assert turned(lambda image: enlarged(image, 8)) == turned(lambda image: pool(enlarged(image, 16))) == []


def test_views_that_strides_express_are_left_alone():
    views = build.transpose(build.narrow(build.reshape(x, (2, 3, 16)), 1, 1, 2), (2, 0, 1))
    assert_leaves_alone(lambda each: stored(each)[0], graph(y=abs(views), z=pool(abs(x))))


def test_parts_are_computed_inside_their_concat_and_slices_point_into_it():
    a, b = abs(x), build.exp(x)
    whole = build.concat([a, b], 1)
    part = build.narrow(whole, 1, 2, 3)
    before = graph(y=part * 2)
    after, layouts = stored(before)
    assert list(after) == list(before)
    assert [layouts[value] for value in (a, b, part)] == [Layout(whole, at, (96, 16, 4, 1)) for at in (0, 48, 32)]


def test_a_concat_that_is_the_output_needs_no_memory():
    a = abs(x)
    after, layouts = stored(graph(y=build.concat([a, build.exp(x)], 0)))
    assert layouts[a].storage is after.results[0]


def test_an_input_and_a_repeated_part_are_copied():
    a = abs(x)
    assert_text(
        stored(graph(y=build.concat([x, a, a], 1)))[0],
        """
        %0 = input("x") : 2x3x4x4
        %1 = abs(%0) : 2x3x4x4
        %2 = copy(%0) : 2x3x4x4
        %3 = copy(%1) : 2x3x4x4
        %4 = concat(%2, %1, %3, axis=1) : 2x9x4x4
        %5 = output(%4, "y") : 2x9x4x4
        """,
    )


def test_a_shuffle_of_channels_is_copied_once():
    x = tuned.Copy(channels_last=True)(given("x", 1, 6, 4, 5))
    shuffled = build.reshape(build.move_axis(build.reshape(x, (1, 2, 3, 4, 5)), 1, 2), x.shape)
    after, _ = insert_copies(graph(y=tuned.ChannelSum(3)(shuffled)))
    assert [value.shape for value in after if isinstance(value.op, tuned.Copy)] == [x.shape, (1, 4, 5, 3, 2)]


def test_a_reshape_whose_sizes_agree_only_at_run_time_gets_a_row_major_copy():
    side = symbol("side", 6)
    images = tuned.Copy(channels_last=True)(given("images", 1, 4, side, 2))
    after, _ = insert_copies(graph(y=ops.Reshape((1, 4, minimum(2 * side, 100)))(images)))
    (reshape,) = (value for value in after if isinstance(value.op, ops.Reshape))
    assert reshape.inputs[0].op == tuned.Copy(channels_last=False)
