"""Products with few rows. They wait on memory, so the weights of zero inputs (half, after a ReLU) are never read."""

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.support.sizes import ceil_div, hint, minimum

_ROWS = 8  # that share one pass over the weights, when a plan tuned for few rows is given many
_STREAMS = 8  # rows of weights read side by side
_AHEAD = 8 * LINE_FLOATS  # how far each is prefetched
_CHUNK = 1024  # inputs searched for non-zeros at a time


def gemv(writer: Writer) -> Launch:
    op = writer.anchor.op
    assert isinstance(op, tuned.Gemv)
    (x, weights), arguments, (rows, outputs, *_) = writer.anchor.inputs, writer.arguments, writer.kernel.shape
    lines, blocks = hint(weights.shape[-1]) // LINE_FLOATS, ceil_div(rows, _ROWS)
    panels = weights.shape[1]
    wanted = minimum(writer.tasks_worth(rows * weights.count // writer.target.lanes), writer.threads)
    parts = minimum(ceil_div(wanted, panels), lines)  # more than one only with more threads than the plan was made for
    width = ceil_div(lines, parts) * LINE_FLOATS
    writer.weights()
    # Later rows find a chunk's weights in cache, if it is short enough.
    shared_chunk = (
        minimum(writer.target.l2_bytes // (8 * LINE_FLOATS) // width + 1, _CHUNK // LINE_FLOATS) * LINE_FLOATS
    )
    arguments.add(rows=rows, depth=x.shape[1], outputs=outputs, lines=lines, panels=panels, parts=parts)
    arguments.add(shared_chunk=shared_chunk)
    arguments.scratch(minimum(rows, _ROWS) * width * (1 + op.pairs))
    variables = {
        "input": writer.input.function(arguments, [0, 1]),
        "output": writer.output.function(arguments, [0, 1]),
        "halves": ["first_of", "second_of"] if op.pairs else [""],
        "most_rows": _ROWS,
        "chunk": _CHUNK,
        "ahead": _AHEAD,
        "streams": _STREAMS,
    }
    return Launch("gemv", f"sparse {'bf16 ' * op.pairs}matvec", blocks * panels * parts, variables)
