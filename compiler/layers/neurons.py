"""Layers that apply a function to each element."""

import math

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir.build import aligned, exp, full, log, maximum, minimum, sigmoid, stop, tanh, where, with_gradient_of
from demitasse.ir.value import Value
from demitasse.support.errors import Error


@layer_type("AbsVal")
def abs_val(layer: Layer, x: Value) -> Value:
    return abs(x)


@layer_type("BNLL")
def bnll(layer: Layer, x: Value) -> Value:
    return softplus(x)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), without overflow. Its two halves each have a kink at 0, which the sum has not."""
    return with_gradient_of(maximum(x, 0) + log(1 + exp(-abs(x))), x * stop(sigmoid(x)))


@layer_type("Clip")
def clip(layer: Layer, x: Value) -> Value:
    p = layer.proto.clip_param
    return where(x < p.min, p.min, minimum(x, p.max))


@layer_type("Dropout")
def dropout(layer: Layer, x: Value) -> Value:
    """With Fast R-CNN's `scale_train: false` it scales in testing. SegNet's `sample_weights_test` always drops."""
    p = layer.proto.dropout_param
    ratio: float = p.dropout_ratio
    if not (layer.training or p.sample_weights_test):
        return x if p.scale_train else x * (1 - ratio)
    if not 0 <= ratio < 1:
        raise Error(f"dropout_ratio is {ratio:g} but must be at least 0 and under 1")
    return x * (layer.random(x.shape) > ratio) * (1 / (1 - ratio) if p.scale_train else 1)


@layer_type("ELU")
def elu(layer: Layer, x: Value) -> Value:
    return maximum(x, 0) + (exp(minimum(x, 0)) - 1) * float(layer.proto.elu_param.alpha)


def _log_of_base(base: float) -> float:
    if base != -1 and not 0 < base < math.inf:
        raise Error(f"base is {base:g} but must be positive, or -1 for e")
    return 1 if base == -1 else math.log(base)


@layer_type("Exp")
def exponential(layer: Layer, x: Value) -> Value:
    p = layer.proto.exp_param
    log_base = _log_of_base(p.base)
    return exp(x * (log_base * p.scale) + log_base * p.shift)


@layer_type("Log")
def logarithm(layer: Layer, x: Value) -> Value:
    p = layer.proto.log_param
    if p.base == 1:
        raise Error("there is no logarithm to base 1")
    return log(x * p.scale + p.shift) * (1 / _log_of_base(p.base))


@layer_type("Power")
def power(layer: Layer, x: Value) -> Value:
    p = layer.proto.power_param
    if p.power == 0:
        return full(x.shape, 1)
    return (x * p.scale + p.shift if p.scale else full(x.shape, p.shift)) ** float(p.power)


@layer_type("PReLU")
def prelu(layer: Layer, x: Value) -> Value:
    p = layer.proto.prelu_param
    layer.require(x.rank, ">=", 2, "it needs a bottom with at least {1} axes, not {0}")
    x = layer.with_fixed(x, [1])
    slope = layer.parameter(() if p.channel_shared else x.shape[1:2], p.filler if p.HasField("filler") else 0.25)
    return maximum(x, 0) + minimum(x, 0) * aligned(slope, 1, x.rank)


@layer_type("ReLU")
def relu(layer: Layer, x: Value) -> Value:
    return _rectified(x, layer.proto.relu_param.negative_slope)


@layer_type("ReLU6")
def relu6(layer: Layer, x: Value) -> Value:
    y = _rectified(x, layer.proto.relu6_param.negative_slope)
    return with_gradient_of(minimum(y, 6), where(y < 6, y, 0))  # at 6 itself the fork passes no gradient


def _rectified(x: Value, slope: float) -> Value:
    return maximum(x, 0) + minimum(x, 0) * slope if slope else maximum(x, 0)


@layer_type("Sigmoid")
def logistic(layer: Layer, x: Value) -> Value:
    return sigmoid(x)


@layer_type("Swish")
def swish(layer: Layer, x: Value) -> Value:
    return x * sigmoid(x * layer.proto.swish_param.beta)


@layer_type("TanH")
def hyperbolic_tangent(layer: Layer, x: Value) -> Value:
    return tanh(x)


@layer_type("Threshold")
def threshold(layer: Layer, x: Value) -> Value:
    return x > float(layer.proto.threshold_param.threshold)
