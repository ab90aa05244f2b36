"""The irregular operations' kernels, whose data decides where they read and write."""

from collections.abc import Callable

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.ir.value import Op
from demitasse.support.sizes import ceil_div

_SORT_CYCLES = 100  # for each element that passes through a heap
_BOX_CYCLES = 20  # for one vector of channels of a typical box


def _arrays(writer: Writer, *inputs: str) -> None:
    """Name the op's inputs, as many as it has. Its result is `y`."""
    for name, value in (*zip(inputs, writer.anchor.inputs, strict=False), ("y", writer.anchor)):
        writer.arguments.pointer(name, writer.layouts[value])


def top_k(writer: Writer) -> Launch:
    (x,), (rows, k) = writer.anchor.inputs, writer.anchor.shape
    _arrays(writer, "x")
    writer.arguments.add(length=x.shape[1], k=k)
    return Launch("top_k", "top k", writer.share(rows, 2 * x.count + rows * (k - 1) * _SORT_CYCLES), {})


def non_max_suppression(writer: Writer) -> Launch:
    op, (boxes, scores) = writer.anchor.op, writer.anchor.inputs
    assert isinstance(op, ops.NonMaxSuppression)
    images, classes, length = scores.shape
    _arrays(writer, "boxes", "scores")
    writer.arguments.add(classes=classes, box_sets=boxes.shape[1], length=length, k=op.candidates, most=op.most)
    tasks = writer.share(images * classes, scores.count + writer.anchor.count * _SORT_CYCLES)
    return Launch("non_max_suppression", "non-maximum suppression", tasks, {"op": op})


def nonzero(writer: Writer) -> Launch:
    _arrays(writer, "x")
    writer.arguments.add(length=writer.anchor.inputs[0].count)
    return Launch("nonzero", "nonzero", 1, {})


def scatter(writer: Writer) -> Launch:
    x, (rows, columns) = writer.anchor.inputs[0], writer.anchor.shape
    _arrays(writer, "x", "indices")
    writer.arguments.add(length=x.shape[1], columns=columns)
    return Launch("scatter", "scatter", writer.share(rows, 2 * x.count + rows * columns // writer.target.lanes), {})


def scatter_add(writer: Writer) -> Launch:
    x, (rows, columns) = writer.anchor.inputs[0], writer.anchor.shape
    _arrays(writer, "x", "indices")
    writer.arguments.add(count=x.shape[0], rows=rows, columns=columns)
    return Launch(
        "scatter_add", "scatter add", writer.share(rows, (x.count + rows * columns) // writer.target.lanes), {}
    )


def box_pool_or_spread(writer: Writer) -> Launch:
    op, (x, boxes, *_) = writer.anchor.op, writer.anchor.inputs
    assert isinstance(op, ops.BoxPool | ops.BoxSpread)
    pools = isinstance(op, ops.BoxPool)
    images, height, width, channels = (x if pools else writer.anchor).shape
    count, vectors = boxes.shape[0], ceil_div(channels, writer.target.lanes)
    _arrays(writer, "x", "boxes", "winners")
    writer.arguments.add(count=count, images=images, height=height, width=width, channels=channels, vectors=vectors)
    tasks = writer.share((count if pools else images * height) * vectors, count * vectors * _BOX_CYCLES)
    name = "pool" if pools else "spread"
    return Launch(f"box_{name}", f"box {name} {op.function}", tasks, {"function": op.function})


ALGORITHMS: dict[type[Op], Callable[[Writer], Launch]] = {
    ops.BoxPool: box_pool_or_spread,
    ops.BoxSpread: box_pool_or_spread,
    ops.NonMaxSuppression: non_max_suppression,
    ops.Nonzero: nonzero,
    ops.Scatter: scatter,
    ops.ScatterAdd: scatter_add,
    ops.TopK: top_k,
}
