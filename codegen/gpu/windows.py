"""Kernels whose threads gather a few neighbours: pooling, depthwise layers, LRN, and a product's parts."""

from demitasse.codegen.gpu.writer import RESIDENT_THREADS, by_element, lanes_along
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import gpu, tuned
from demitasse.ir.layout import axis_order
from demitasse.ir.ops import Window
from demitasse.support.sizes import Size, ceil_div, hint

_NAMES = {"dot": "depthwise", "max": "max pool", "sum": "sum pool"}
_MOST_PIXELS = 4  # for one thread
_WIDEST_HELD = 17  # channels around a thread's four that it keeps in registers


def _pixels(writer: Writer) -> tuple[dict[str, tuple[Size, int | None]], list[int]]:
    """Every axis of the output, channels last: by the name of its digit, and in order."""
    shape = writer.kernel.shape
    order = axis_order(len(shape), channels_last=True)
    names = ["image", "y", "x", "c"] if len(shape) == 4 else [*(f"i{axis}" for axis in order[:-1]), "c"]
    return {name: (shape[axis], axis) for name, axis in zip(names, order, strict=True)}, order


def _pixels_each(writer: Writer, windows: tuple[Window, ...], lanes: int) -> int:
    """Several if their windows overlap, and the threads left would still fill the GPU."""
    vertical, horizontal = windows
    overlaps = vertical.stride == vertical.dilation == 1 < vertical.size and vertical.size * horizontal.size <= 9
    is_large = hint(writer.anchor.count) >= lanes * _MOST_PIXELS * RESIDENT_THREADS * writer.target.multiprocessors
    return _MOST_PIXELS if overlaps and (is_large or writer.always_split) else 1


def window(writer: Writer) -> Launch:
    op, x, arguments = writer.anchor.op, writer.anchor.inputs[0], writer.arguments
    assert isinstance(op, tuned.Stencil | tuned.ArgMax | tuned.Spread)
    (axes, order), lanes, transposed = _pixels(writer), lanes_along(x.shape[1]), isinstance(op, tuned.Spread)
    function = "arg max" if isinstance(op, tuned.ArgMax) else op.function
    name = f"spread {function}" if transposed else _NAMES.get(function, function)
    function = "chosen" if transposed and function == "max" else function
    second = {"dot": [0, 1, 2, 3], "chosen": order}.get(function)
    height, count = writer.kernel.shape[2], _pixels_each(writer, op.windows, lanes)
    arguments.add(height=height, in_height=x.shape[2], in_width=x.shape[3])
    axes = {"image": axes["image"], "band": (ceil_div(height, count), 2), "x": axes["x"], "c": axes["c"]}
    return by_element(
        writer,
        "window",
        f"{name} {op.windows[0].size}x{op.windows[1].size}",
        axes,
        lanes,
        input=writer.input.function(arguments, order, lanes),
        second=second and writer.second.function(arguments, second, lanes),
        function=function,
        transposed=transposed,
        windows=op.windows,
        count=count,
    )


def channel_window(writer: Writer) -> Launch:
    assert isinstance(writer.anchor.op, gpu.ChannelWindow)
    (axes, order), size = _pixels(writer), writer.anchor.op.size
    lanes = lanes_along(writer.kernel.shape[1]) if size <= _WIDEST_HELD else 1
    source = writer.input.function(writer.arguments, order, lanes)
    return by_element(writer, "channel_window", "channel window", axes, lanes, input=source, size=size)


def part_sum(writer: Writer) -> Launch:
    assert isinstance(writer.anchor.op, gpu.PartSum)
    (axes, order), shape = _pixels(writer), writer.kernel.shape
    writer.arguments.add(parts=writer.anchor.op.parts, height=shape[0])
    source = writer.input.function(writer.arguments, order, lanes_along(shape[1]))
    in_flight = 32 if hint(writer.anchor.op.parts) > 64 else 4
    return by_element(writer, "part_sum", "sum of parts", axes, source.alignment, input=source, in_flight=in_flight)
