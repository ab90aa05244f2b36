"""Groups of ops that ONNX has one operator for. Engines have tuned code for these, and fuse around them."""

import numpy as np

from demitasse.export.onnx.builder import Builder, Tensor
from demitasse.export.onnx.rules import RULES, spans_image
from demitasse.ir import build, ops
from demitasse.ir.value import Map, Scalar, Value, as_value
from demitasse.support.sizes import hint, maximum, product

_EPSILON = 1e-5  # BatchNormalization's default


def whole_operator(b: Builder, value: Value) -> Tensor | None:
    """The one operator that computes `value` from further back than its inputs, if there is one."""
    idioms = (_biased, _activation, _normalization, _mean, _nearest, _bilinear)
    return next(filter(None, (idiom(b, value) for idiom in idioms)), None)


def _is_per_channel(b: Builder, operand: Value, x: Value) -> bool:
    return x.rank > 1 and isinstance(x.shape[1], int) and b.is_static(operand) and _fits_channels(operand, x)


def _fits_channels(operand: Value, x: Value) -> bool:
    return operand.shape in ((), (1,) * x.rank, ops.replaced((1,) * x.rank, 1, x.shape[1]))


def _vector(operand: Value, x: Value) -> Value:
    """One number for each channel of `x`."""
    return build.broadcast(build.reshape(operand, (operand.count,)), x.shape[1:2])


def _biased(b: Builder, value: Value) -> Tensor | None:
    match value:
        case Value(Map("add"), (Value(ops.Conv() | ops.Deconv() | ops.Matmul()) as x, bias)):
            if _is_per_channel(b, bias, x) and len(b.graph.users(x)) == 1:
                return b.tensor(RULES[type(x.op)](b, x.op, *x.inputs, _vector(bias, x)))
    return None


def _activation(b: Builder, value: Value) -> Tensor | None:
    match value:
        case Value(Map("min"), (Value(Map("max"), (x, Value(Scalar()) as low)), Value(Scalar()) as high)):
            return b.Clip(x, low, high)
        case Value(Map("max"), (Value(Map("min"), (x, Value(Scalar(float(most))))), Value(Scalar(float(least))))) if (
            least <= most
        ):
            return b.Clip(x, least, most)
        case Value(
            Map("where"),
            (
                Value(Map("greater"), (Value(Scalar(float(least))) as low, x)),
                same,
                Value(Map("min"), (also_x, Value(Scalar(float(most))) as high)),
            ),
        ) if x is also_x and same is low and least <= most:
            return b.Clip(x, low, high)
        case Value(Map("max"), (x, Value(Scalar(0)))):
            return b.Relu(x)
        case Value(Map("add"), (Value(Map("max"), (x, Value(Scalar(0)))), below)):
            return _rectifier(b, x, below)
    return None


def _rectifier(b: Builder, x: Value, below: Value) -> Tensor | None:
    """max(x, 0) + below."""
    curve, factor = below.inputs if below.op == Map("mul") else (below, as_value(1))
    match curve, factor.op:
        case Value(Map("min"), (y, Value(Scalar(0)))), Scalar(float(slope)) if y is x:
            return b.LeakyRelu(x, alpha=slope)
        case Value(Map("min"), (y, Value(Scalar(0)))), _ if y is x and _is_per_channel(b, factor, x):
            return b.PRelu(x, build.aligned(_vector(factor, x), 0, x.rank - 1))
        case (
            Value(Map("sub"), (Value(Map("exp"), (Value(Map("min"), (y, Value(Scalar(0)))),)), Value(Scalar(1)))),
            Scalar(float(alpha)),
        ) if y is x:
            return b.Elu(x, alpha=alpha)
    return None


def _normalization(b: Builder, value: Value) -> Tensor | None:
    """(x + before) * scale + after, where there were no weights to fold it into."""

    def operand(y: Value, function: str) -> tuple[Value, Value | None]:
        alone = y is value or len(b.graph.users(y)) == 1
        if y.op == Map(function) and alone and y.inputs[0].shape == y.shape and _is_per_channel(b, y.inputs[1], y):
            return y.inputs[0], y.inputs[1]
        return y, None

    x, after = operand(value, "add")
    x, scale = operand(x, "mul")
    x, before = operand(x, "add")
    if value.rank != 4 or not scale or scale.count == 1 or not (before or after):
        return None
    scale, shift, mean = (_vector(part, x) for part in (scale, after or as_value(0), -(before or as_value(0))))
    variance = np.full(hint(x.shape[1]), 1 - _EPSILON, np.float32)
    return b.BatchNormalization(x, scale, shift, mean, variance, epsilon=_EPSILON)


def _mean(b: Builder, value: Value) -> Tensor | None:
    match value:
        case Value(Map("div"), (Value(ops.Reduce("sum", axes), (x,)), Value(Scalar(count)))):
            if count == product(x.shape[axis] for axis in axes):
                return b.GlobalAveragePool(x) if spans_image(axes, x) else b.ReduceMean(x, axes=axes)
    return None


def _nearest(b: Builder, value: Value) -> Tensor | None:
    """Each pixel repeated down and across."""
    match value:
        case Value(ops.Reshape(), (Value(ops.Broadcast(), (Value(ops.Reshape(), (x,)) as single,)) as repeated,)):
            match single.shape, repeated.shape:
                case (n, c, height, 1, width, 1), (_, _, _, int(down), _, int(across)) if x.shape == (
                    n,
                    c,
                    height,
                    width,
                ) and value.shape == (n, c, height * down, width * across):
                    scales = np.array([1, 1, down, across], np.float32)
                    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                    return b.Resize(x, None, scales, mode="nearest", **rounding)
    return None


def _stretched(value: Value, axis: int) -> Value | None:
    """What `value` interpolates along this axis, with the first and last elements kept in place."""
    match value:
        case Value(
            Map("add"),
            (
                Value(Map("mul"), (Value(ops.Gather(), (x, before)) as first, Value(Map("sub"), (one, same_weight)))),
                Value(Map("mul"), (Value(ops.Gather(), (same_x, after)) as second, weight)),
            ),
        ) if first.op == second.op == ops.Gather(axis) and x is same_x and weight is same_weight:
            last, size = x.shape[axis] - 1, value.shape[axis]
            places = build.arange(size, axis, x.rank) * (as_value(last) / maximum(size - 1, 1))
            start = build.minimum(build.truncate(places), last)
            wanted = (as_value(1), start, build.minimum(start + 1, last), places - start)
            if all(map(_same_formula, (one, before, after, weight), wanted)):
                return x
    return None


def _same_formula(actual: Value, wanted: Value) -> bool:
    """`actual` has been simplified, and `wanted` has not."""
    if wanted.op == Map("div") and wanted.inputs[1].op == Scalar(1):
        wanted = wanted.inputs[0]
    return actual.op == wanted.op and all(map(_same_formula, actual.inputs, wanted.inputs))


def _bilinear(b: Builder, value: Value) -> Tensor | None:
    if value.rank != 4:
        return None
    widened = _stretched(value, 2) or value
    x = _stretched(widened, 3) or widened
    if x is value:
        return None
    return b.Resize(x, None, None, value.shape, mode="linear", coordinate_transformation_mode="align_corners")
