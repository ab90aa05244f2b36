"""Windows within each channel (depthwise convolution, pooling and their gradients), and across channels (LRN)."""

import math
from typing import Any

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import axis_order, coalesce
from demitasse.ir.ops import Window
from demitasse.support.sizes import Size, hint, product, round_up

_MOST_UNROLLED = 7  # columns of a window
_FEW_REGISTERS = 16  # with more, a loop over a filter's rows was faster than writing them out
_MOST_WRITTEN = 5  # rows and columns of such a filter
_TILE_INSTRUCTIONS = 20  # beside its loads and products
_BAND, _CHUNK = 8, 128  # rows and channels; measured on 3x3 windows
_IN_ORDER = 64  # floats within which the processor's prefetcher does not mind the order of reads
_PIXELS = 4  # in flight in the LRN kernel, so that a load never follows the store of the same floats too closely


def _columns(window: Window, pixels: int, span: int) -> list[int]:
    """Those that a run of pixels reads, with the first `span` of each one's window."""
    return sorted({pixel * window.stride + tap for pixel in range(pixels) for tap in range(0, span, window.dilation)})


def _sends_for_rows(writer: Writer, windows: tuple[Window, ...]) -> bool:
    """Each pixel's prefetch is written out, and long strides would bring thousands."""
    return writer.streams and all(window.stride <= 2 for window in windows)


def _written_out(writer: Writer, op: tuned.Stencil) -> tuned.Tile | None:
    """Rows by pixels, if it is a depthwise filter that is faster with no loop over its taps."""
    (vertical, horizontal), registers, (*_, height, width) = op.windows, writer.target.registers, writer.kernel.shape
    is_small = all(w.size <= _MOST_WRITTEN and w.stride <= 2 and w.dilation == 1 for w in op.windows)
    is_streamed = writer.streams and not writer.ring
    is_short = op.function == "dot" and is_small and not writer.output.has_long_functions
    if not is_short or is_streamed or registers > _FEW_REGISTERS:
        return None

    def instructions(tile: tuned.Tile) -> int:
        loads = (tile.rows - 1 + vertical.size) * len(_columns(horizontal, tile.vectors, horizontal.span))
        each = loads + (tile.rows * tile.vectors + 1) * vertical.size * horizontal.size + _TILE_INSTRUCTIONS
        return math.ceil(hint(height) / tile.rows) * math.ceil(hint(width) / tile.vectors) * each

    heights = (1, 2) if vertical.stride == 1 else (1,)
    tiles = (tuned.Tile(rows, pixels) for rows in heights for pixels in range(8, 0, -1))
    # Each of its rows holds its sums and one row of weights.
    fitting = (tile for tile in tiles if tile.rows * (tile.vectors + horizontal.size) + 2 <= registers)
    return min(fitting, key=instructions)


def stencil(writer: Writer) -> Launch:
    op, x, arguments, target = writer.anchor.op, writer.anchor.inputs[0], writer.arguments, writer.target
    assert isinstance(op, tuned.Stencil)
    batch, channels, height, width = writer.kernel.shape
    vertical, horizontal = op.windows
    unrolled = horizontal.size <= _MOST_UNROLLED

    def columns(pixels: int) -> list[int]:
        return _columns(horizontal, pixels, horizontal.span if unrolled else 1)

    def fits(pixels: int) -> bool:
        live = pixels + min(horizontal.size, _MOST_UNROLLED) if op.function == "dot" else len(columns(pixels))
        return live + 3 <= target.registers

    # Neighbouring pixels share columns, so the fewest loads for a row wins.
    pixels = min(filter(fits, range(8, 0, -1)), key=lambda count: -(-hint(width) // count) * (len(columns(count)) + 2))
    if tile := _written_out(writer, op):
        pixels = tile.vectors
    if op.function == "dot":
        writer.weights()
        arguments.written_strides += (op.outputs,)  # a run has more addresses than there are registers
    arguments.add(batch=batch, channels=channels, height=height, width=width, in_height=x.shape[2], in_width=x.shape[3])
    overhanging = None  # where runs fill each row, only these columns can miss the input, and all runs share their code
    if unrolled and isinstance(width, int) and isinstance(x.shape[3], int) and width % pixels == 0:
        last_left = (width - pixels) * horizontal.stride - horizontal.before
        overhanging = [column for column in columns(pixels) if not horizontal.before <= column < x.shape[3] - last_left]
    variables = {
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 2, 3, 1]),
        "in_registers": not writer.output.has_long_functions,
        "overhanging": overhanging,
        "tile": tile,
        "function": op.function,
        "vertical": vertical,
        "horizontal": horizontal,
        "ring": writer.ring,
        "streams": _sends_for_rows(writer, op.windows) and not writer.ring,
        "feeds": writer.feeds,
        "band": _BAND,
        "chunk": _CHUNK,
        "pixels": pixels,
        "columns": columns(pixels),
        "taps": horizontal.size if unrolled else 1,
        "whole_vectors": op.outputs % target.lanes == 0,
    }
    tasks = writer.share(batch * height, writer.anchor.count * (vertical.size * horizontal.size + 4) // target.lanes)
    name = {"dot": "depthwise", "max": "max pool", "sum": "sum pool"}[op.function]
    return Launch("depthwise" if tile else "stencil", f"{name} {vertical.size}x{horizontal.size}", tasks, variables)


def correlation(writer: Writer) -> Launch:
    op, (g, x), arguments, lanes = writer.anchor.op, writer.anchor.inputs, writer.arguments, writer.target.lanes
    assert isinstance(op, tuned.Correlation)
    (vertical, horizontal), (units, channels, sums, _), width = op.windows, writer.kernel.shape, hint(g.shape[3])
    most = max(min(writer.target.registers - horizontal.size - 4, 8), 1)
    if sums == 2:  # with one tap, pixels share nothing, and memory is fastest read in order
        most = min(most, math.ceil(_IN_ORDER / max(hint(channels), 1)))
    pixels = min(range(most, 0, -1), key=lambda count: -(-width // count) * (count + 3))
    arguments.add(channels=channels, height=g.shape[2], width=g.shape[3], in_height=x.shape[2], in_width=x.shape[3])
    arguments.add(pieces=op.pieces)
    arguments.scratch(round_up(channels, LINE_FLOATS) * sums)
    variables = {
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "second": writer.second.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 2, 1]),
        "vertical": vertical,
        "horizontal": horizontal,
        "pixels": pixels,
        "columns": _columns(horizontal, pixels, horizontal.span),
        "streams": _sends_for_rows(writer, op.windows) and vertical.size > 1,  # the processor foresees a single row
        "whole_vectors": isinstance(channels, int) and channels % lanes == 0,
    }
    tasks = writer.share(units, g.count * (sums + 2) // lanes)
    return Launch("correlation", f"correlation {vertical.size}x{horizontal.size}", tasks, variables)


def _by_pixel(writer: Writer, template: str, algorithm: str, windows: tuple[Window, ...], **variables: Any) -> Launch:
    x, arguments, (_, channels, height, width) = writer.anchor.inputs[0], writer.arguments, writer.kernel.shape
    batch = x.shape[0]
    arguments.add(batch=batch, channels=channels, height=height, width=width, in_height=x.shape[2], in_width=x.shape[3])
    lanes = writer.target.lanes
    variables |= {
        "count": next((n for n in (4, 3, 2) if isinstance(channels, int) and channels % (n * lanes) == 0), 1),
        "streams": writer.streams,
        "spreads": isinstance(writer.anchor.op, tuned.Spread),
        "input": writer.input.function(arguments, [0, 2, 3, 1]),
        "output": writer.output.function(arguments, [0, 2, 3, 1]),
        "windows": windows,
        "whole_vectors": isinstance(channels, int) and channels % lanes == 0,
    }
    cycles = writer.anchor.count * 3 * windows[0].size * windows[1].size // lanes
    return Launch(
        template, f"{algorithm} {windows[0].size}x{windows[1].size}", writer.share(batch * height, cycles), variables
    )


def arg_max(writer: Writer) -> Launch:
    assert isinstance(writer.anchor.op, tuned.ArgMax)
    with_max = isinstance(writer.anchor.op, tuned.MaxAndArg)
    return _by_pixel(writer, "arg_max", "max and " * with_max + "arg max", writer.anchor.op.windows, with_max=with_max)


def spread(writer: Writer) -> Launch:
    op = writer.anchor.op
    assert isinstance(op, tuned.Spread)
    axes = {"max": [0, 2, 3, 1], "dot": [0, 1, 2, 3]}.get(op.function)
    second = axes and writer.second.function(writer.arguments, axes)
    return _by_pixel(writer, "spread", f"spread {op.function}", op.windows, function=op.function, second=second)


def channel_sum(writer: Writer) -> Launch:
    op, arguments, shape = writer.anchor.op, writer.arguments, writer.kernel.shape
    assert isinstance(op, tuned.ChannelSum)
    pixel_axes, strides = (
        axis_order(len(shape), channels_last=True)[:-1],
        writer.input.strides() + writer.output.strides(),
    )
    runs: list[tuple[Size, int | None]] = [*coalesce(shape, pixel_axes, strides)] or [(1, None)]
    margin = round_up(op.size // 2, LINE_FLOATS)
    pitch = round_up(shape[1], LINE_FLOATS) + margin
    arguments.scratch(margin + _PIXELS * pitch)
    arguments.add(channels=shape[1], pitch=pitch)
    variables = {
        "input": writer.input.function(arguments, [*(axis for _, axis in runs), 1]),
        "output": writer.output.function(arguments, [*(axis for _, axis in runs), 1]),
        "digits": [(f"i{i}", arguments.size(f"n{i}", extent)) for i, (extent, _) in enumerate(runs)],
        "size": op.size,
        "margin": margin,
        "pixels": _PIXELS,
    }
    cycles = writer.anchor.count * (op.size + writer.output.cost) // writer.target.lanes
    return Launch("channel_sum", "channel window", writer.share(product(n for n, _ in runs), cycles), variables)
