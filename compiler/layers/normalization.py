"""Layers that scale a blob by its own statistics, or by stored ones."""

from collections.abc import Sequence

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import ops
from demitasse.ir.build import aligned, equal, mean, reshape, sqrt, stop, where, with_gradient_of
from demitasse.ir.value import Value, as_value
from demitasse.protos.schema import enum_name
from demitasse.support.errors import Error
from demitasse.support.sizes import maximum, product


def _standardized(x: Value, centred: Value, inverse_deviation: Value, axes: Sequence[int]) -> Value:
    """With the gradient in closed form: it needs only the result, and it is Caffe's wherever eps is added."""
    y = centred * inverse_deviation
    return with_gradient_of(y, (x - mean(x, axes) - stop(y) * mean(stop(y) * x, axes)) * stop(inverse_deviation))


@layer_type("BatchNorm")
def batch_norm(layer: Layer, bottom: Value) -> Value:
    p = layer.proto.batch_norm_param
    x = bottom if bottom.rank > 1 else reshape(bottom, (bottom.count, 1))
    x = layer.with_fixed(x, [1])
    stored = p.use_global_stats if p.HasField("use_global_stats") else not layer.training
    # The blobs are running sums of means and of variances, and the sum of their weights.
    means, variances, weight = (layer.statistic((size,), changes=not stored) for size in (x.shape[1], x.shape[1], 1))
    if stored:
        factor = where(equal(weight, 0), 0, 1 / weight)
        y = (x - aligned(means * factor, 1, x.rank)) * (1 / sqrt(aligned(variances * factor, 1, x.rank) + p.eps))
    else:
        axes = (0, *range(2, x.rank))
        average = mean(x, axes)
        centred = x - average
        variance = mean(centred * centred, axes)
        samples = product(x.shape[axis] for axis in axes)
        unbiased = variance * (as_value(samples) / maximum(samples - 1, 1))
        layer.assign(means, means * p.moving_average_fraction + reshape(average, means.shape))
        layer.assign(variances, variances * p.moving_average_fraction + reshape(unbiased, variances.shape))
        layer.assign(weight, weight * p.moving_average_fraction + 1)
        y = _standardized(x, centred, 1 / sqrt(variance + p.eps), axes)
    return reshape(y, bottom.shape)


@layer_type("LRN")
def local_response(layer: Layer, x: Value) -> Value:
    p = layer.proto.lrn_param
    layer.rank(x, 4)
    if p.local_size % 2 == 0:
        raise Error(f"local_size is {p.local_size} but must be odd")
    if enum_name(p, "norm_region") == "ACROSS_CHANNELS":
        return ops.LRN(p.local_size, p.alpha, p.beta, p.k)(x)
    window = ops.Window(p.local_size, 1, p.local_size // 2, p.local_size // 2)
    return x * (ops.Pool("mean", (window, window))(x * x) * float(p.alpha) + 1) ** -float(
        p.beta
    )  # Caffe ignores k here


@layer_type("MVN")
def mean_variance(layer: Layer, x: Value) -> Value:
    p = layer.proto.mvn_param
    layer.require(4, ">=", x.rank, "it takes at most {0} axes, not {1}")
    x = aligned(x, 0, 4)
    axes = range(1 if p.across_channels else 2, x.rank)
    centred = x - mean(x, axes)
    if not p.normalize_variance:
        return centred
    return _standardized(x, centred, 1 / (sqrt(mean(centred * centred, axes)) + p.eps), axes)


@layer_type("Softmax")
def softmax(layer: Layer, x: Value) -> Value:
    return ops.Softmax(layer.axis(layer.proto.softmax_param.axis, x))(x)
