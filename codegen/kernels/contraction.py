"""Products in which neither operand can be packed ahead of time: the gradients of weights, above all."""

from typing import Any

from demitasse.codegen.cook_toom import arithmetic, transforms
from demitasse.codegen.hooks import Hook
from demitasse.codegen.kernels.writer import Launch, Writer, grid
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import coalesce
from demitasse.support.sizes import Shape, Size, ceil_div, hint, maximum, minimum, product, round_up

_MOST_COLUMNS = 512  # in one task
_DEPTH = 128  # terms packed at a time: their rows of one panel stay in the first-level cache
_BLOCKS = 64  # Winograd blocks transformed at a time
_FEW_CHANNELS = 64  # with which half as many blocks, all their points staying in cache, are faster


def _slice_depth(op: tuned.Contraction | tuned.WinogradFilters, rows: Size, lanes: int) -> int:
    if isinstance(op, tuned.WinogradFilters):
        return _BLOCKS // (1 + (hint(rows) < _FEW_CHANNELS))
    return tuned.masked_terms(op.tile.vectors * lanes) if op.sparse else _DEPTH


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


def _share(
    writer: Writer,
    op: tuned.Contraction | tuned.WinogradFilters,
    groups: Size,
    sizes: Shape,
    most: tuple[int, int],
    points: int = 1,
) -> tuple[Size, Size]:
    """Cut (depth, rows, columns) into tasks of at `most` so many rows and columns, as the `share_slices` macro reads.

    Returns the number of tasks, and the floats that one's slices and sums take.
    """
    (depth, rows, columns), tile, lanes = sizes, op.tile, writer.target.lanes
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.vectors * lanes)
    most_tiles, most_panels = max(most[0] // tile.rows, 1), max(most[1] // (tile.vectors * lanes), 1)
    busy = minimum(writer.tasks_worth(points * groups * product(sizes) // (2 * lanes)), writer.threads)
    share = ceil_div(busy, op.parts * groups)
    down, across = ceil_div(tiles, most_tiles), ceil_div(panels, most_panels)
    if hint(down) * hint(across) < 8 * hint(share):  # few enough that an odd one out would show
        if hint(rows) > hint(columns):
            down, across = grid(share, (down, tiles), (across, panels))
        else:
            across, down = grid(share, (across, panels), (down, tiles))
    held = minimum(most_tiles, tiles) * tile.rows
    # Odd numbers of lines, so that successive rows fall in different cache sets, with room for a vector's overrun.
    row_pitch, column_pitch = (
        round_up(floats + lanes - LINE_FLOATS, 2 * LINE_FLOATS) + LINE_FLOATS
        for floats in (held, minimum(most_panels, panels) * tile.vectors * lanes)
    )
    if isinstance(op, tuned.Contraction) and op.sparse:  # one offset then finds a term in both operands
        row_pitch = column_pitch = maximum(row_pitch, column_pitch)
    writer.arguments.add(groups=groups, parts=op.parts, depth=depth, rows=rows, columns=columns, tiles=tiles)
    writer.arguments.add(panels=panels, down=down, across=across, row_pitch=row_pitch, column_pitch=column_pitch)
    floats = _slice_depth(op, rows, lanes) * (row_pitch + column_pitch) + held * column_pitch
    return op.parts * groups * down * across, floats


def contraction(writer: Writer) -> Launch:
    op, (a, b) = writer.anchor.op, writer.anchor.inputs
    assert isinstance(op, tuned.Contraction)
    depth = product(a.shape[1 : 1 + op.depth_axes])
    rows, columns = (product(operand.shape[1 + op.depth_axes :]) for operand in (a, b))
    # A task's sums take a third of the cache. Shallow products mostly write, so their rows are the longest allowed.
    room = writer.target.l2_bytes // 12
    long_rows = hint(depth) <= _DEPTH or hint(rows) * _MOST_COLUMNS <= room
    most_columns = max(min(_MOST_COLUMNS if long_rows else int(room**0.5) * 5 // 4, _MOST_COLUMNS, hint(columns)), 1)
    most = min(room // most_columns, _MOST_COLUMNS), min(most_columns + 3 * LINE_FLOATS, _MOST_COLUMNS)
    tasks, floats = _share(writer, op, a.shape[0], (depth, rows, columns), most)
    writer.arguments.scratch(floats)
    operands = [_operand(writer, hook, op.depth_axes) for hook in (writer.input, writer.second)]
    variables = {
        "input": operands[0]["function"],
        "second": operands[1]["function"],
        "output": writer.output.function(writer.arguments, [0, 1]),
        "operands": operands,
        "tile": op.tile,
        "most": _MOST_COLUMNS,
        "depth": _slice_depth(op, rows, writer.target.lanes),
        "sparse": op.sparse,
    }
    return Launch("contraction", f"{'sparse ' * op.sparse}packed product {op.tile}", tasks, variables)


def winograd_filters(writer: Writer) -> Launch:
    op, (x, g), arguments = writer.anchor.op, writer.anchor.inputs, writer.arguments
    assert isinstance(op, tuned.WinogradFilters)
    taps = [window.size for window in op.windows]
    matrices = list(map(transforms, op.block, taps))
    spans = [len(matrix.input) for matrix in matrices]
    down, across = map(ceil_div, g.shape[2:], op.block)
    sizes = (x.shape[0] * down * across, x.shape[1] // op.groups, g.shape[1] // op.groups)
    tasks, floats = _share(writer, op, op.groups, sizes, (tuned.FILTER_CHANNELS,) * 2, spans[0] * spans[1])
    point_floats = round_up(floats, 2 * LINE_FLOATS) + LINE_FLOATS
    arguments.scratch(spans[0] * spans[1] * point_floats)
    arguments.add(batch=x.shape[0], blocks_down=down, blocks_across=across, height=g.shape[2], width=g.shape[3])
    arguments.add(in_height=x.shape[2], in_width=x.shape[3], top=op.windows[0].before, left=op.windows[1].before)
    arguments.add(point_floats=point_floats)
    variables = {
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "second": writer.second.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 1]),
        "forward": [arithmetic(matrix.input) for matrix in matrices],
        "gradient": [arithmetic(matrix.output.T) for matrix in matrices],
        "backward": [arithmetic(matrix.filter.T) for matrix in matrices],
        "tile": op.tile,
        "block": op.block,
        "spans": spans,
        "taps": taps,
        "depth": _slice_depth(op, sizes[1], writer.target.lanes),
    }
    name = f"filters by winograd F({op.block[0]}x{op.block[1]},{taps[0]}x{taps[1]}) {op.tile}"
    return Launch("winograd_filters", name, tasks, variables)
