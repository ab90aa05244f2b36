"""Scalar searches: the largest values of each row, and the non-zero ones of a vector."""

from demitasse.codegen.kernels.writer import Launch, Writer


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
