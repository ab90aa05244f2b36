"""Rules for the ops whose data decides which memory they touch: sorting, scattering, and everything about boxes."""

from demitasse.export.onnx.builder import FLOAT, INT, Builder, Tensor
from demitasse.export.onnx.rules import rule, whole
from demitasse.ir import ops
from demitasse.ir.value import Value
from demitasse.support.errors import Error


@rule(ops.ScatterAdd)
def scatter_add(b: Builder, op: ops.ScatterAdd, matrix: Value, indices: Value) -> Tensor:
    belongs = b.Equal(b.Unsqueeze(b.arange(op.rows), 1), b.Reshape(whole(b, indices), -1))
    return b.MatMul(b.Cast(belongs, to=FLOAT), matrix)


@rule(ops.Scatter)
def scatter(b: Builder, op: ops.Scatter, matrix: Value, indices: Value) -> Tensor:
    return b.ScatterElements(b.Expand(0.0, (matrix.shape[0], op.columns)), whole(b, indices), matrix, axis=1)


@rule(ops.TopK)
def top_k(b: Builder, op: ops.TopK, rows: Value) -> Tensor:
    """Of equal values ONNX puts the earlier first, so it is given the rows reversed."""
    if op.k == 1:
        return b.Cast(b.ArgMax(rows, axis=1, select_last_index=1), to=FLOAT)
    last = rows.shape[1] - 1
    _, columns = b.node("TopK", (b.Slice(rows, last, -last - 2, 1, -1), op.k), {}, results=2)
    return b.Cast(b.Sub(last, columns), to=FLOAT)


@rule(ops.Nonzero)
def nonzero(b: Builder, op: ops.Nonzero, x: Value) -> Tensor:
    found = b.Reshape(b.NonZero(x), -1)
    count = b.tensors[op.count] = b.Shape(found)
    return b.Pad(b.Cast(b.Concat(count, found, axis=0), to=FLOAT), (0, x.count - op.count))


@rule(ops.NonMaxSuppression)
def suppress(b: Builder, op: ops.NonMaxSuppression, boxes: Value, scores: Value) -> Tensor:
    """Each class of each image has candidates of its own, so to ONNX it is an image with one class."""
    if op.decay != 1 and op.overlap > 0.5:
        raise Error("ONNX has no suppression with a falling threshold; leave out eta")
    batch, classes, count = scores.shape
    groups = batch * classes
    best, order = b.node("TopK", (scores, op.candidates), {}, results=2)
    starts = b.Reshape(b.Mul(b.arange(batch * boxes.shape[1]), count), (-1, boxes.shape[1], 1))
    chosen = b.Gather(b.Reshape(boxes, (-1, 4)), b.Reshape(b.Add(order, starts), (-1, op.candidates)))
    chosen = b.Max(chosen, b.Gather(chosen, (0, 1, 0, 1), axis=2))  # ONNX would turn an inside-out box round
    limits = (op.most, float(min(op.overlap, 1)), float(op.least_score))
    kept = b.NonMaxSuppression(chosen, b.Reshape(best, (-1, 1, op.candidates)), *limits)

    # Its rows are group, class and candidate. Marking the kept with falling numbers lets a sort bring them forward.
    marks = b.Cast(b.Sub(op.candidates, b.Gather(kept, b.scalar(2), axis=1)), to=FLOAT)
    marked = b.ScatterND(b.Expand(0.0, (groups, 1, op.candidates)), kept, marks)
    marks, places = b.node("TopK", (b.Reshape(marked, (-1, classes, op.candidates)), op.candidates), {}, results=2)
    return b.Where(b.Greater(marks, 0.0), b.Cast(b.GatherElements(order, places, axis=2), to=FLOAT), -1.0)


@rule(ops.BoxPool)
def box_pool(b: Builder, op: ops.BoxPool, images: Value, boxes: Value) -> Tensor:
    planes = images.inputs[0] if images.op == ops.Transpose((0, 2, 3, 1)) else b.Transpose(images, perm=(0, 3, 1, 2))
    limits = b.Cast((images.shape[2], images.shape[1]), to=FLOAT)
    image = b.Slice(boxes, 0, 1, 1)
    low, high = (b.Min(b.Relu(b.Slice(boxes, start, start + 2, 1)), limits) for start in (1, 3))
    if op.function == "max":
        pooled = b.MaxRoiPool(planes, b.Concat(image, low, b.Sub(high, 1.0), axis=1), pooled_shape=(1, 1))
    elif op.function == "mean":  # one sample for each pixel, on its centre
        edges, numbers = b.Sub(b.Concat(low, high, axis=1), 0.5), b.Reshape(b.Cast(image, to=INT), -1)
        pooled = b.RoiAlign(planes, edges, numbers, output_height=1, output_width=1, sampling_ratio=0)
    else:
        raise Error(f"ONNX has no operator for the {op.function} of a box")
    return b.Where(b.Greater(b.ReduceMin(b.Sub(high, low), axes=(1,)), 0.0), b.Flatten(pooled), 0.0)
