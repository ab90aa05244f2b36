"""Losses, and Accuracy."""

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.neurons import softplus
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import ops
from demitasse.ir.build import (
    FLOAT_MIN,
    arange,
    as_matrix,
    constant,
    equal,
    full,
    log,
    maximum,
    reduce,
    reshape,
    sqrt,
    stop,
    total,
    transpose,
    truncate,
    where,
    with_gradient_of,
)
from demitasse.ir.ops import replaced
from demitasse.ir.value import Operand, Value, as_value
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.weights import read_blob
from demitasse.support.errors import Error
from demitasse.support.sizes import Size, product

_LOG_FLOOR = 1e-20
_LOSS = range(2)  # Caffe makes up a top for a loss that has none


def _batch(layer: Layer, x: Value, *others: Value) -> Size:
    for bottom in (x, *others):
        layer.require(bottom.rank, ">=", 1, "its bottoms need a batch axis")
        layer.require(bottom.shape[0], "==", x.shape[0], "its bottoms have batches of {1} and {0}")
    return x.shape[0]


def _counted(p: Message, labels: Value) -> Value:
    """1 for each label that is not to be ignored."""
    return 1 - equal(truncate(labels), p.ignore_label) if p.HasField("ignore_label") else full(labels.shape, 1)


def _classes(layer: Layer, p: Message, scores: Value, axis: int, labels: Value) -> tuple[Value, Value]:
    """The labels, shaped like `scores` but for size 1 on `axis`, with 0 for an ignored one; and which count."""
    layer.numbered(scores.shape[axis], "classes")
    labels = truncate(layer.reshape(labels, replaced(scores.shape, axis, 1), "labels"))
    counted = _counted(p, labels)
    return where(counted, labels, 0), counted


def _normalized(layer: Layer, terms: Value, counted: Value, batch: Size, default: str = "VALID") -> Value:
    p = layer.proto.loss_param
    mode = default
    if p.HasField("normalization"):
        mode = enum_name(p, "normalization")
    elif p.HasField("normalize"):
        mode = "VALID" if p.normalize else "BATCH_SIZE"
    valid = total(counted) if p.HasField("ignore_label") else counted.count
    divisors: dict[str, Operand] = {"FULL": counted.count, "VALID": valid, "BATCH_SIZE": batch, "NONE": 1}
    return total(where(counted, terms, 0)) / maximum(divisors[mode], 1)


@layer_type("SoftmaxWithLoss", tops=range(3), is_loss=True)
def softmax_loss(layer: Layer, scores: Value, labels: Value) -> list[Value]:
    _batch(layer, scores, labels)
    axis = layer.axis(layer.proto.softmax_param.axis, scores)
    classes, counted = _classes(layer, layer.proto.loss_param, scores, axis, labels)
    probabilities = ops.Softmax(axis)(scores)
    surprise = -log(maximum(ops.Gather(axis)(probabilities, classes), FLOAT_MIN))
    # Caffe's gradient is the closed form, which the floor does not cut off.
    slope = probabilities - equal(arange(scores.shape[axis], axis, scores.rank), classes)
    surprise = with_gradient_of(surprise, reduce("sum", scores * stop(slope), (axis,)))
    return [_normalized(layer, surprise, counted, product(scores.shape[:axis])), stop(probabilities)]


@layer_type("InfogainLoss", tops=range(3), is_loss=True)
def infogain_loss(layer: Layer, scores: Value, labels: Value, gains: Value | None = None) -> list[Value]:
    p = layer.proto.infogain_loss_param
    _batch(layer, scores, labels)
    axis = layer.axis(p.axis, scores)
    if not gains and not p.source:
        raise Error("it needs an infogain matrix, as a third bottom or as infogain_loss_param's source")
    size = scores.shape[axis]
    gains = layer.reshape(gains or constant(read_blob(p.source)), (size, size), "values in the infogain matrix")
    probabilities = ops.Softmax(axis)(scores)
    by_class = reshape(probabilities, (product(scores.shape[:axis]), size, product(scores.shape[axis + 1 :])))
    classes, counted = _classes(layer, layer.proto.loss_param, by_class, 1, labels)
    rows = ops.Gather(2)(reshape(transpose(gains, (1, 0)), (1, size, size)), classes)
    surprise = -reduce("sum", rows * log(maximum(by_class, _LOG_FLOOR)), (1,))
    slope = by_class * reduce("sum", rows, (1,)) - rows  # in closed form, as for SoftmaxWithLoss
    surprise = with_gradient_of(surprise, reduce("sum", reshape(scores, by_class.shape) * stop(slope), (1,)))
    return [_normalized(layer, surprise, counted, by_class.shape[0]), stop(probabilities)]


@layer_type("SigmoidCrossEntropyLoss", tops=_LOSS, is_loss=True)
def sigmoid_cross_entropy_loss(layer: Layer, x: Value, targets: Value) -> Value:
    batch = _batch(layer, x, targets)
    targets = stop(layer.reshape(targets, x.shape, "targets"))
    return _normalized(layer, softplus(x) - x * targets, _counted(layer.proto.loss_param, targets), batch, "BATCH_SIZE")


@layer_type("MultinomialLogisticLoss", tops=_LOSS, is_loss=True)
def multinomial_logistic_loss(layer: Layer, probabilities: Value, labels: Value) -> Value:
    batch = _batch(layer, probabilities, labels)
    chosen = ops.Gather(1)(as_matrix(probabilities, 1), layer.reshape(labels, (batch, 1), "labels"))
    floored = maximum(chosen, _LOG_FLOOR)
    return -total(with_gradient_of(log(floored), chosen / stop(floored))) / batch  # the floor keeps its gradient


@layer_type("HingeLoss", tops=_LOSS, is_loss=True)
def hinge_loss(layer: Layer, scores: Value, labels: Value) -> Value:
    batch = _batch(layer, scores, labels)
    scores = as_matrix(scores, 1)
    layer.numbered(scores.shape[1], "classes")
    classes = arange(scores.shape[1], 1, 2)
    true_class = ops.Gather(1)(classes, layer.reshape(labels, (batch, 1), "labels"))  # refuses a label out of range
    margins = maximum(1 + where(equal(classes, true_class), -scores, scores), 0)
    return total(margins if enum_name(layer.proto.hinge_loss_param, "norm") == "L1" else margins * margins) / batch


@layer_type("EuclideanLoss", tops=_LOSS, is_loss=True)
def euclidean_loss(layer: Layer, x: Value, targets: Value) -> Value:
    batch = _batch(layer, x, targets)
    difference = x - layer.reshape(targets, x.shape, "targets")
    return total(difference * difference) / (2 * batch)


@layer_type("SmoothL1Loss", tops=_LOSS, is_loss=True)
def smooth_l1_loss(
    layer: Layer, x: Value, targets: Value, inside: Value | None = None, outside: Value | None = None
) -> Value:
    """A third bottom weights the differences, and a fourth the terms of the loss."""
    batch, sharpness = _batch(layer, x, targets), float(layer.proto.smooth_l1_loss_param.sigma) ** 2
    if not sharpness:
        raise Error("sigma must not be 0")
    inner, outer = (stop(layer.reshape(w, x.shape, "weights")) if w else 1 for w in (inside, outside))
    error = (x - layer.reshape(targets, x.shape, "targets")) * inner
    terms = where(abs(error) < 1 / sharpness, error * error * (sharpness / 2), abs(error) - 0.5 / sharpness)
    return total(terms * outer) / batch


@layer_type("ContrastiveLoss", tops=_LOSS, is_loss=True)
def contrastive_loss(layer: Layer, a: Value, b: Value, similar: Value) -> Value:
    p = layer.proto.contrastive_loss_param
    batch = _batch(layer, a, b, similar)
    a = as_matrix(a, 1)
    difference = a - layer.reshape(b, a.shape, "values in bottom 1")
    squared = reduce("sum", difference * difference, (1,))
    distance = with_gradient_of(sqrt(squared), squared / stop(2 * (sqrt(squared) + 1e-4)))  # finite at 0, as in Caffe
    apart = maximum(p.margin - squared, 0) if p.legacy_version else maximum(p.margin - distance, 0) ** 2
    return total(where(truncate(layer.reshape(similar, (batch, 1), "labels")), squared, apart)) / (2 * batch)


@layer_type("Accuracy", tops=range(1, 3))
def accuracy(layer: Layer, scores: Value, labels: Value) -> list[Value]:
    p = layer.proto.accuracy_param
    axis = layer.axis(p.axis, scores)
    size = scores.shape[axis]
    layer.require(size, ">=", p.top_k, "top_k is {1} but there are only {0} classes")
    classes, counted = _classes(layer, p, scores, axis, labels)
    true_score, candidates = ops.Gather(axis)(scores, classes), arange(size, axis, scores.rank)
    # As in Caffe 1.0, the higher index wins a tie. A NaN score counts as a miss.
    behind = where(equal(scores, true_score), 1 - (candidates > classes), scores < true_score)
    hits = (as_value(size) - reduce("sum", behind, (axis,)) < p.top_k) * counted
    members = equal(candidates, classes) * counted
    others = [other for other in range(scores.rank) if other != axis]
    per_class = reduce("sum", members * hits, others) / maximum(reduce("sum", members, others), 1)
    return [total(hits) / maximum(total(counted), 1), reshape(per_class, (size,))]
