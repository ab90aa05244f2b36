"""Products in which neither operand can be packed ahead of time: the gradients of weights, above all."""

from typing import Any

from demitasse.codegen.hooks import Hook
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import coalesce
from demitasse.support.sizes import Size, ceil_div, hint, maximum, minimum, product, round_up

_MOST_COLUMNS = 512  # in one task
_DEPTH = 96  # terms packed at a time: their rows of one panel stay in the first-level cache


def _operand(writer: Writer, hook: Hook, depth_axes: int) -> dict[str, Any]:
    """Its depth as a few loops, and its rows or columns as runs that vectors can copy."""
    shape, strides, arguments = hook.shape, hook.strides(), writer.arguments
    parts: list[list[tuple[Size, int | None]]] = [
        [*coalesce(shape, axes, strides)] or [(1, None)]
        for axes in (range(1, 1 + depth_axes), range(1 + depth_axes, len(shape)))
    ]
    depth, across = (
        [(f"{letter}{i}", arguments.size(f"{hook.prefix}_{letter}{i}", extent)) for i, (extent, _) in enumerate(runs)]
        for letter, runs in zip("de", parts, strict=True)
    )
    function = hook.function(arguments, [0, *(axis for runs in parts for _, axis in runs)])
    return {"function": function, "depth": depth, "across": across}


def contraction(writer: Writer) -> Launch:
    op, (a, b), arguments, target = writer.anchor.op, writer.anchor.inputs, writer.arguments, writer.target
    assert isinstance(op, tuned.Contraction)
    tile, width = op.tile, op.tile.vectors * target.lanes
    groups, depth = a.shape[0], product(a.shape[1 : 1 + op.depth_axes])
    rows, columns = (product(operand.shape[1 + op.depth_axes :]) for operand in (a, b))
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, width)

    # A task's sums take a third of the cache. Shallow products mostly write, so their rows are the longest allowed.
    room = target.l2_bytes // 12
    most_columns = (
        _MOST_COLUMNS if hint(depth) <= _DEPTH or hint(rows) * _MOST_COLUMNS <= room else int(room**0.5) * 5 // 4
    )
    most_panels = max(min(min(most_columns, _MOST_COLUMNS) // width, hint(panels)), 1)
    most_tiles = max(min(room // (most_panels * width), _MOST_COLUMNS) // tile.rows, 1)
    busy = minimum(writer.tasks_worth(groups * depth * rows * columns // (2 * target.lanes)), writer.threads)
    share = ceil_div(busy, op.parts * groups)
    down, across = ceil_div(tiles, most_tiles), ceil_div(panels, most_panels)
    if hint(down) * hint(across) < 8 * hint(share):  # few enough that an odd one out would show
        if hint(rows) > hint(columns):
            down = minimum(tiles, round_up(down, share))
        else:
            across = minimum(panels, round_up(across, share))

    # Odd numbers of lines, so that successive rows fall in different cache sets, with room for a vector's overrun.
    row_pitch, column_pitch = (
        round_up(floats + target.lanes, 2 * LINE_FLOATS) + LINE_FLOATS
        for floats in (minimum(most_tiles, maximum(tiles, 1)) * tile.rows, most_panels * width)
    )
    arguments.scratch(_DEPTH * (row_pitch + column_pitch) + minimum(most_tiles, tiles) * tile.rows * column_pitch)
    arguments.add(groups=groups, parts=op.parts, depth=depth, rows=rows, columns=columns, tiles=tiles, panels=panels)
    arguments.add(down=down, across=across, row_pitch=row_pitch, column_pitch=column_pitch)
    operands = [_operand(writer, hook, op.depth_axes) for hook in (writer.input, writer.second)]
    variables = {
        "input": operands[0]["function"],
        "second": operands[1]["function"],
        "output": writer.output.function(arguments, [0, 1]),
        "operands": operands,
        "tile": tile,
        "most": _MOST_COLUMNS,
        "depth": _DEPTH,
    }
    return Launch("contraction", f"packed product {tile}", op.parts * groups * down * across, variables)
