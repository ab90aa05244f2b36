"""Products with few rows. They wait on memory, so the weights of zero inputs (half, after a ReLU) are never read."""

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.support.sizes import ceil_div, hint

_ROWS = 8  # that share one pass over the weights, when a plan tuned for few rows is given many
_CHUNK = 1024  # inputs searched for non-zeros at a time


def gemv(writer: Writer) -> Launch:
    (x, weights), arguments, (rows, outputs, *_) = writer.anchor.inputs, writer.arguments, writer.kernel.shape
    panels, width = weights.shape[1], hint(weights.shape[-1])
    writer.weights()
    # Later rows find a chunk's weights in cache, if it is short enough.
    shared_chunk = max(1, min(_CHUNK, writer.target.l2_bytes // 2 // (4 * width)) // writer.target.lanes)
    arguments.add(rows=rows, depth=x.shape[1], outputs=outputs, panels=panels, width=width)
    arguments.add(shared_chunk=shared_chunk * writer.target.lanes)
    arguments.scratch(_ROWS * width)
    variables = {
        "input": writer.input.function(arguments, [0, 1]),
        "output": writer.output.function(arguments, [0, 1]),
        "most_rows": _ROWS,
        "chunk": _CHUNK,
        "streams": 4,
    }
    tasks = writer.share(ceil_div(rows, _ROWS) * panels, rows * weights.count // writer.target.lanes)
    return Launch("gemv", "sparse matvec", tasks, variables)
