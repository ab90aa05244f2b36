"""Layers that scale a blob by its own statistics, or by stored ones."""

from collections.abc import Sequence

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import build, ops
from demitasse.ir.build import aligned, equal, mean, reduce, reshape, sqrt, stop, where, with_gradient_of
from demitasse.ir.value import Value, as_value
from demitasse.protos.schema import Message, enum_name
from demitasse.support.errors import Error
from demitasse.support.sizes import maximum, minimum, product


def _standardized(x: Value, centred: Value, inverse_deviation: Value, axes: Sequence[int]) -> Value:
    """With the gradient in closed form: it needs only the result, and it is Caffe's wherever eps is added."""
    y = centred * inverse_deviation
    return with_gradient_of(y, (x - mean(x, axes) - stop(y) * mean(stop(y) * x, axes)) * stop(inverse_deviation))


def _batch_normalized(x: Value, eps: float) -> tuple[Value, Value, Value]:
    """With the mean and the variance of each channel."""
    axes = (0, *range(2, x.rank))
    if x.rank == 4 and 1 not in x.shape[2:]:
        # One pass over memory gives both, and about the first image's mean little cancels.
        origin = stop(mean(build.narrow(x, 0, 0, minimum(x.shape[0], 1)), axes))
        shifted = x - origin
        shift, squares = mean(shifted, axes), mean(shifted * shifted, axes)
        average, variance = origin + shift, build.maximum(squares - shift * shift, 0)
        centred = x - average
    else:
        average = mean(x, axes)
        centred = x - average
        variance = mean(centred * centred, axes)
    return _standardized(x, centred, 1 / sqrt(variance + eps), axes), average, variance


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
        y, average, variance = _batch_normalized(x, p.eps)
        samples = x.shape[0] * product(x.shape[2:])
        unbiased = variance * (as_value(samples) / maximum(samples - 1, 1))
        layer.assign(means, means * p.moving_average_fraction + reshape(average, means.shape))
        layer.assign(variances, variances * p.moving_average_fraction + reshape(unbiased, variances.shape))
        layer.assign(weight, weight * p.moving_average_fraction + 1)
    return reshape(y, bottom.shape)


@layer_type("BN", tops=range(1, 4))
def bn(layer: Layer, bottom: Value) -> list[Value]:
    """PSPNet's (four blobs) if it has that fork's fields or over two `param` blocks, and otherwise SegNet's (two)."""
    p = layer.proto.bn_param
    given = {field.name for field, _ in p.ListFields()}
    segnet = given & {"scale_filler", "shift_filler", "bn_mode"}
    if segnet and given - segnet:
        raise Error(f"it mixes SegNet's {min(segnet)} with PSPNet's {min(given - segnet)}")
    layer.require(4, ">=", bottom.rank, "it takes at most {0} axes, not {1}")
    x = layer.with_fixed(aligned(bottom, 0, 4), [1])
    y, *statistics = (_pspnet_bn if given - segnet or len(layer.proto.param) > 2 else _segnet_bn)(layer, p, x)
    return [reshape(y, bottom.shape), *statistics]


def _segnet_bn(layer: Layer, p: Message, x: Value) -> list[Value]:
    scale, shift = (layer.parameter((1, x.shape[1], 1, 1), filler) for filler in (p.scale_filler, p.shift_filler))
    y, average, variance = _batch_normalized(x, 1e-9)
    return [(y if enum_name(p, "bn_mode") == "LEARN" else x) * scale + shift, stop(average), stop(variance)]


def _pspnet_bn(layer: Layer, p: Message, x: Value) -> list[Value]:
    shape, learns = (1, x.shape[1], 1, 1), layer.training and not p.frozen
    scale, shift = (
        layer.statistic(shape, False, filler) if p.frozen else layer.parameter(shape, filler)
        for filler in (p.slope_filler, p.bias_filler)
    )
    means, variances = layer.statistic(shape, learns), layer.statistic(shape, learns, float(p.frozen))
    if not learns:
        return [(x - means) * (1 / sqrt(variances + p.eps)) * scale + shift]
    y, average, variance = _batch_normalized(x, p.eps)
    for running, current in ((means, average), (variances, variance)):
        layer.assign(running, running * p.momentum + current * (1 - p.momentum))
    return [y * scale + shift]


@layer_type("Normalize")
def normalize(layer: Layer, x: Value) -> Value:
    p = layer.proto.norm_param
    x = layer.with_fixed(x, [layer.axis(1, x)])
    scale = layer.parameter(
        () if p.channel_shared else x.shape[1:2], p.scale_filler if p.HasField("scale_filler") else 1.0
    )
    energy = reduce("sum", x * x, range(1, x.rank if p.across_spatial else 2))
    return x * (1 / sqrt(energy + p.eps)) * aligned(scale, 1, x.rank)


@layer_type("LRN")
def local_response(layer: Layer, x: Value) -> Value:
    p = layer.proto.lrn_param
    layer.rank(x, 4)
    if p.local_size % 2 == 0:
        raise Error(f"local_size is {p.local_size} but must be odd")
    if enum_name(p, "norm_region") == "ACROSS_CHANNELS":
        return ops.LRN(p.local_size, p.alpha, p.beta, p.k)(x)
    window = ops.Window(p.local_size, 1, p.local_size // 2, p.local_size // 2)
    energy = ops.Pool("mean", (window, window))(x * x)
    return x * (energy * float(p.alpha) + 1) ** -float(p.beta)  # Caffe ignores k here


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
