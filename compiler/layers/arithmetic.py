"""Layers that combine blobs with each other or with learned ones."""

import operator
from functools import reduce as fold

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import ops
from demitasse.ir.build import aligned, as_matrix, maximum, mean, reduce, reshape, take_rows, transpose
from demitasse.ir.value import Value
from demitasse.protos.schema import Message, enum_name
from demitasse.support.errors import Error


@layer_type("Eltwise")
def eltwise(layer: Layer, first: Value, second: Value, *others: Value) -> Value:
    p = layer.proto.eltwise_param
    terms = [layer.conform(x, first.shape, f"bottom {index}") for index, x in enumerate((first, second, *others))]
    operation = enum_name(p, "operation")
    if p.coeff:
        layer.require(len(p.coeff), "==", len(terms), "it has {0} coeff values for {1} bottoms")
        if operation == "PROD":
            raise Error("coeff applies only to operation SUM")
    if operation == "MAX":  # of the first two, Caffe lets the second win a tie
        return fold(maximum, terms[2:], maximum(terms[1], terms[0]))
    if p.coeff:
        terms = [x * coefficient for x, coefficient in zip(terms, p.coeff, strict=True)]
    return fold(operator.mul if operation == "PROD" else operator.add, terms)


@layer_type("Axpy")
def axpy(layer: Layer, a: Value, x: Value, y: Value) -> Value:
    """a * x + y, with one `a` for each channel of each image."""
    layer.axis(1, x)
    gains = layer.reshape(a, x.shape[:2], "values in bottom 0")
    return aligned(gains, 0, x.rank) * x + layer.conform(y, x.shape, "bottom 2")


def _covered_axes(layer: Layer, p: Message, x: Value, operand: Value | None) -> range:
    """The axes of `x` that a Scale's or Bias's operand spans."""
    count = p.num_axes if operand is None else operand.rank
    layer.require(count, ">=", -1, "num_axes is {0} but must be at least -1")
    axis = layer.axis(p.axis, x) if count else 0
    layer.require(x.rank, ">=", axis + count, f"it spans {count} axes from axis {axis} but the bottom has {{0}}")
    return range(axis, x.rank if count == -1 else axis + count)


def _operand(layer: Layer, x: Value, axes: range, given: Value | None, filler: Message | float) -> Value:
    shape = x.shape[axes.start : axes.stop]
    operand = layer.conform(given, shape, "bottom 1") if given else layer.parameter(shape, filler)
    return aligned(operand, axes.start, x.rank)


@layer_type("Bias")
def bias(layer: Layer, x: Value, shift: Value | None = None) -> Value:
    p = layer.proto.bias_param
    axes = _covered_axes(layer, p, x, shift)
    x = x if shift else layer.with_fixed(x, axes)
    return x + _operand(layer, x, axes, shift, p.filler)


@layer_type("Scale")
def scale(layer: Layer, x: Value, factor: Value | None = None) -> Value:
    p = layer.proto.scale_param
    axes = _covered_axes(layer, p, x, factor)
    x = x if factor and not p.bias_term else layer.with_fixed(x, axes)
    y = x * _operand(layer, x, axes, factor, p.filler if p.HasField("filler") else 1.0)
    return y + _operand(layer, x, axes, None, p.bias_filler) if p.bias_term else y


def linear(rows: Value, weights: Value, bias: Value | None = None) -> Value:
    """A matrix times weights that have one row per output."""
    product = ops.Matmul()(rows, transpose(weights, (1, 0)))
    return product + aligned(bias, 1, 2) if bias else product


def input_rows(layer: Layer, x: Value, axis: int) -> Value:
    """`x` as a matrix with a fixed number of columns, those from `axis` on."""
    rows, columns = as_matrix(x, axis).shape
    return reshape(x, (rows, layer.fixed(columns, "inputs")))


@layer_type("InnerProduct")
def inner_product(layer: Layer, x: Value) -> Value:
    p = layer.proto.inner_product_param
    axis, outputs = layer.axis(p.axis, x), layer.positive(p, "num_output")
    rows = input_rows(layer, x, axis)
    order = (1, 0) if p.transpose else (0, 1)
    weights = layer.parameter(tuple((outputs, rows.shape[1])[side] for side in order), p.weight_filler)
    bias = layer.parameter((outputs,), p.bias_filler) if p.bias_term else None
    return reshape(linear(rows, transpose(weights, order), bias), (*x.shape[:axis], outputs))


@layer_type("Embed")
def embed(layer: Layer, indices: Value) -> Value:
    p = layer.proto.embed_param
    outputs = layer.positive(p, "num_output")
    table = layer.parameter((layer.positive(p, "input_dim"), outputs), p.weight_filler)
    y = take_rows(table, reshape(indices, (indices.count,)))
    if p.bias_term:
        y = y + aligned(layer.parameter((outputs,), p.bias_filler), 1, 2)
    return reshape(y, (*indices.shape, outputs))


@layer_type("Parameter", shares_memory=True)
def parameter(layer: Layer) -> Value:
    shape = tuple(layer.proto.parameter_param.shape.dim)
    layer.require(min(shape, default=0), ">=", 0, "its shape has size {0}")
    return layer.parameter(shape, 0.0)


@layer_type("Reduction")
def reduction(layer: Layer, x: Value) -> Value:
    p = layer.proto.reduction_param
    axis, operation = layer.axis(p.axis, x), enum_name(p, "operation")
    terms = {"ASUM": abs(x), "SUMSQ": x * x}.get(operation, x)
    axes = range(axis, x.rank)
    return reshape((mean(terms, axes) if operation == "MEAN" else reduce("sum", terms, axes)) * p.coeff, x.shape[:axis])
