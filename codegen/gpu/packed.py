"""Convolution and matrix products on tensor cores, from weights that are packed for them."""

from dataclasses import replace
from typing import Any

from demitasse.codegen.gpu.pipelining import pipelining
from demitasse.codegen.gpu.products import Convolution, in_tiles
from demitasse.codegen.gpu.writer import VECTOR
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import gpu, ops
from demitasse.support.sizes import ceil_div, divides


def _windows_on_input(writer: Writer, op: gpu.PackedConv) -> dict[str, Any]:
    """The input is read without a hook, so that the loop only adds a window's offset to a term's."""
    x, arguments = writer.anchor.inputs[0], writer.arguments
    layout, channels = writer.layouts[x], x.shape[1] // op.groups
    strides = layout.broadcast(x.shape, x.rank)
    steps = [arguments.stride(f"in_step{axis}", stride) for axis, stride in enumerate(strides)]
    arguments.pointer("input", layout)
    aligned = all(divides(VECTOR, size) for size in (channels, layout.offset, strides[0], *strides[2:]))
    return {
        "image_step": steps[0],
        "channel_step": steps[1],
        "axes": [
            {"window": w, "step": steps[axis], "extent": (w.before > 0 or w.after > 0) and f"a->in_extent{axis}"}
            for axis, w in enumerate(op.windows, 2)
        ],
        "reads_fours": aligned and strides[1] == 1,
        "lanes_used": min(channels, VECTOR) if isinstance(channels, int) else VECTOR,
    }


def convolution(writer: Writer) -> Launch:
    op, weights = writer.anchor.op, writer.anchor.inputs[1]
    assert isinstance(op, gpu.PackedConv)
    conv, (_, panels, slabs, _) = Convolution.of(writer, op.windows, op.groups, writer.kernel.shape), weights.shape
    writer.arguments.add(panels=panels, slabs=slabs, share=ceil_div(slabs, op.parts))
    writer.weights()
    variables = {
        **vars(pipelining(op.tile, op.crew, writer.target.precision)),
        **_windows_on_input(writer, op),
        "chunk": op.chunk,
        "crew": op.crew,
        "block_threads": 32 * op.crew.down * op.crew.deep,
        "weights_are_ready": isinstance(writer.layouts[weights].storage.op, ops.Prepared),
    }
    sums = conv.results("part * a->images + image")
    launch = in_tiles(writer, "packed", f"packed gemm {op.crew}", op.groups, conv.pixels, conv.outputs, sums, variables)
    # Blocks that start early go wherever there is room, and so unevenly. A warpgroup's take too long for that.
    return replace(launch, template="packed_together", starts_early=False) if op.crew.together else launch
