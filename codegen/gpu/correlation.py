"""Sums over each channel's pixels: BatchNorm's, and depthwise filters' gradients."""

from demitasse.codegen.gpu.writer import BLOCK_THREADS, digits, lanes_along
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import tuned
from demitasse.support.sizes import ceil_div, hint, product


def correlation(writer: Writer) -> Launch:
    op, (g, x), arguments = writer.anchor.op, writer.anchor.inputs, writer.arguments
    assert isinstance(op, tuned.Correlation)
    (images, channels, height, width), lanes = g.shape, lanes_along(g.shape[1])
    side = min(1 << (max(hint(channels) // lanes, 1) - 1).bit_length(), 32)
    blocks = {"image": images, "piece": op.pieces, "across": ceil_div(channels, side * lanes)}
    arguments.add(channels=channels, pixels=height * width, share=ceil_div(height * width, op.pieces))
    arguments.add(in_height=x.shape[2], in_width=x.shape[3])
    variables = {
        "input": writer.input.function(arguments, [0, 2, 3, 1], lanes),
        "second": writer.second.function(arguments, [0, 2, 3, 1], lanes),
        "output": writer.output.function(arguments, [0, 2, 1], lanes),
        "blocks": digits(writer, blocks),
        "places": digits(writer, {"y": height, "x": width}),
        "windows": op.windows,
        "side": side,
        "block_threads": BLOCK_THREADS,
    }
    name = f"correlation {op.windows[0].size}x{op.windows[1].size}"
    return Launch("correlation", name, product(blocks.values()), variables, in_blocks=True)
