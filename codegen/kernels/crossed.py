"""Pointwise convolution by Winograd's inner product, on rows that each task first scales and packs."""

from demitasse.codegen.kernels.gemm import panel_ends
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import axis_order, coalesce
from demitasse.support.sizes import Size, ceil_div, hint, maximum, minimum, product, round_up


def crossed(writer: Writer) -> Launch:
    op, x, arguments, target = writer.anchor.op, writer.anchor.inputs[0], writer.arguments, writer.target
    assert isinstance(op, tuned.Crossed)
    shape, source, sink, tile = writer.kernel.shape, writer.input, writer.output, op.tile
    channels, width, lines = hint(x.shape[1]), tile.vectors * target.lanes, tile.rows + op.sparse
    pixel_axes = axis_order(x.rank, channels_last=True)[:-1]
    rows, steps = product(shape[axis] for axis in pixel_axes), hint(ceil_div(channels, 3))
    runs: list[tuple[Size, int | None]] = [*coalesce(shape, pixel_axes, source.strides() + sink.strides())]
    runs = runs or [(1, None)]
    axes = [axis for _, axis in runs]

    tiles, panels = ceil_div(rows, tile.rows), hint(ceil_div(op.outputs, width))
    pitch = round_up(channels, LINE_FLOATS) + 3 * LINE_FLOATS  # whole vectors are moved, so the last ones overhang
    packed_floats, panel_floats = (
        3 * (LINE_FLOATS + lines * hint(round_up(steps + 1, LINE_FLOATS))),
        (3 * steps + 3) * width,
    )
    most_tiles = max(1, target.l2_bytes // 4 // (4 * packed_floats))
    cycles = rows * steps * op.outputs // target.lanes
    by_panels = tuned.splits_weights(channels * op.outputs, hint(x.count))
    if 4 * channels * op.outputs > target.l2_bytes // 8:  # each further task would fetch the weights again
        cycles = minimum(cycles, writer.one_task_each)
    tasks = writer.share_product(tiles, most_tiles, panels, cycles, by_panels, repeats_work=True)
    # Small weights stay cached whatever the order, so each tile takes all panels as soon as it is packed.
    is_small = 4 * channels * op.outputs <= target.l2_bytes // 4
    sweep = 1 if is_small else minimum(most_tiles, tiles)
    writer.weights()
    arguments.pointer("scales", writer.layouts[writer.anchor.inputs[2]])
    arguments.scratch(lines * pitch + sweep * packed_floats)
    arguments.add(rows=rows, channels=channels, outputs=op.outputs, panel_floats=panel_floats)
    arguments.add(sweep=sweep, pitch=pitch, packed_floats=packed_floats)
    prefetches = 0
    if not is_small:
        uses = minimum(sweep, ceil_div(tiles, arguments.sizes["blocks"]))
        prefetches = writer.prefetches(tile, uses, 3 + op.sparse)
        arguments.add(prefetch_share=ceil_div(panel_floats, maximum(uses, 1)))
    variables = {
        "tile": tile,
        "input": source.function(arguments, [*axes, 1]),
        "output": sink.function(arguments, [*axes, 1]),
        "digits": [(f"i{i}", arguments.size(f"n{i}", extent)) for i, (extent, _) in enumerate(runs)],
        "sparse": op.sparse,
        # With registers for a second step's weights, the wait for them is hidden.
        "reads_ahead": (tile.rows + 6 + op.sparse) * tile.vectors + 4 <= target.registers,
        "whole_inputs": channels % target.lanes == 0,
        "prefetches": prefetches,
        "panel_ends": panel_ends(writer, tile, op.outputs),
    }
    return Launch("crossed", f"{'sparse ' * op.sparse}crossed {tile}", tasks, variables)
