"""Winograd convolution, with its three stages fused over as many blocks as stay in cache."""

from demitasse.codegen.cook_toom import arithmetic, transforms
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.tuned import DEPTH_STEP
from demitasse.support.sizes import ceil_div, hint, hints, minimum, product, round_up

_TRANSFORM_OUTPUTS = 8  # transforming a block costs about as much as multiplying it for this many output channels
_WEIGHT_CHUNK = 512  # filters transformed at a time, so that each point is written in runs


def winograd(writer: Writer) -> Launch:
    op, x, arguments, target = writer.anchor.op, writer.anchor.inputs[0], writer.arguments, writer.target
    assert isinstance(op, tuned.Winograd)
    tile, (batch, _, height, width) = op.tile, writer.kernel.shape
    matrices = [transforms(length, window.size) for length, window in zip(op.block, op.windows, strict=True)]
    spans = [len(matrix.input) for matrix in matrices]
    points, panel_width = spans[0] * spans[1], tile.vectors * target.lanes
    channels, outputs = hint(x.shape[1]) // op.groups, op.outputs // op.groups
    depth, lines = hint(round_up(channels, DEPTH_STEP)), hint(round_up(channels, LINE_FLOATS))
    dilations = [window.dilation for window in op.windows]
    down, across = map(tuned.winograd_blocks, (height * op.pool, width * op.pool), op.block, dilations)
    blocks = batch * down * across
    tiles, panels = ceil_div(blocks, tile.rows), hint(ceil_div(outputs, panel_width))

    weight_bytes = 4 * points * depth * op.outputs
    least = tuned.tiles_per_pass(weight_bytes, target.l2_bytes)
    most_tiles = max(least, target.l2_bytes // 3 // (4 * points * (lines + panel_width) * tile.rows))
    cycles = product([blocks, points, depth, op.outputs]) // (2 * target.lanes)
    by_panels = op.groups > 1 or hint(tiles) <= most_tiles * (weight_bytes > target.l2_bytes)
    # With few tiles, one thread's extra tile can cost more than every thread transforming all the inputs.
    threads = hint(writer.threads)
    uneven = -hint(tiles) % threads / max(hint(tiles), 1)
    by_panels |= uneven > (threads - 1) * _TRANSFORM_OUTPUTS / (outputs + 2 * _TRANSFORM_OUTPUTS)
    tasks = writer.share_product(
        tiles, most_tiles, panels * op.groups, cycles, by_panels, repeats_work=True, least_tiles=least
    )

    held = minimum(most_tiles, tiles)
    # One more line than needed, so that the points do not share cache sets.
    point_floats, block_floats = held * tile.rows * lines + LINE_FLOATS, points * panel_width + LINE_FLOATS
    arguments.scratch(round_up(points * point_floats + held * tile.rows * block_floats, LINE_FLOATS))
    writer.weights()
    arguments.add(rows=blocks, batch=batch, down=down, across=across, height=height, width=width)
    arguments.add(in_height=x.shape[2], in_width=x.shape[3], top=op.windows[0].before, left=op.windows[1].before)
    arguments.add(
        channels=channels, depth=depth, lines=lines, outputs=outputs, panels=panels, point_floats=point_floats
    )
    variables = {
        "tile": tile,
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 2, 3, 1]),
        "spans": spans,
        "block": op.block,
        "dilations": dilations,
        "pool": op.pool,
        "block_floats": block_floats,
        "forward": [arithmetic(matrix.input) for matrix in matrices],
        "backward": [arithmetic(matrix.output) for matrix in matrices],
        "streams": writer.streams,
        "whole_inputs": channels % target.lanes == 0,
        "whole_outputs": outputs % target.lanes == 0,
        "prefetches": writer.prefetches(tile, ceil_div(tiles, arguments.sizes["blocks"])),
    }
    sizes = "x".join(str(window.size) for window in op.windows)
    name = f"winograd F({op.block[0]}x{op.block[1]},{sizes}) {tile}" + ", max pool" * (op.pool > 1)
    return Launch("winograd", "dilated " * (max(dilations) > 1) + name, tasks, variables)


def winograd_weights(writer: Writer) -> Launch:
    op, filters, arguments = writer.anchor.op, writer.anchor.inputs[0], writer.arguments
    assert isinstance(op, tuned.WinogradWeights)
    images, channels, *spans = hints(writer.kernel.shape)
    taps, chunks = hints(filters.shape[2:]), ceil_div(channels, _WEIGHT_CHUNK)
    arguments.add(channels=channels, chunks=chunks)
    variables = {
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 2, 3, 1]),
        "lines": [arithmetic(transforms(length, size).filter) for length, size in zip(op.block, taps, strict=True)],
        "taps": taps,
        "spans": spans,
        "chunk": _WEIGHT_CHUNK,
    }
    tasks = writer.share(images * chunks, 4 * writer.anchor.count // writer.target.lanes)
    return Launch("winograd_weights", "winograd weights", tasks, variables)
