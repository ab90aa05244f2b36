"""Kernels whose data decides where they write: the largest values of each row, non-zeros, and sums by index."""

from collections.abc import Callable

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.ir.value import Op


def top_k(writer: Writer) -> Launch:
    x = writer.anchor.inputs[0]
    writer.arguments.pointer("x", writer.layouts[x])
    writer.arguments.pointer("y", writer.layouts[writer.anchor])
    writer.arguments.add(length=x.shape[1], k=writer.anchor.shape[1])
    return Launch("top_k", "top k", writer.share(x.shape[0], 2 * x.count), {})


def nonzero(writer: Writer) -> Launch:
    x = writer.anchor.inputs[0]
    writer.arguments.pointer("x", writer.layouts[x])
    writer.arguments.pointer("y", writer.layouts[writer.anchor])
    writer.arguments.add(length=x.count)
    return Launch("nonzero", "nonzero", 1, {})


def scatter_add(writer: Writer) -> Launch:
    (x, indices), (rows, columns) = writer.anchor.inputs, writer.anchor.shape
    for name, value in (("x", x), ("indices", indices), ("y", writer.anchor)):
        writer.arguments.pointer(name, writer.layouts[value])
    writer.arguments.add(count=x.shape[0], rows=rows, columns=columns)
    return Launch(
        "scatter_add", "scatter add", writer.share(rows, (x.count + rows * columns) // writer.target.lanes), {}
    )


ALGORITHMS: dict[type[Op], Callable[[Writer], Launch]] = {
    ops.Nonzero: nonzero,
    ops.ScatterAdd: scatter_add,
    ops.TopK: top_k,
}
