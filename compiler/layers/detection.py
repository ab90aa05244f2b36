"""From a grid of scores and offsets to boxes: SSD's priors and detections, and Faster R-CNN's proposals."""

import math
from collections.abc import Sequence

import numpy as np

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import layer_type
from demitasse.compiler.layers.selection import positions_where
from demitasse.ir import build, ops
from demitasse.ir.build import FLOAT_MAX, aligned, arange, concat, constant, narrow, reshape, take_rows, where
from demitasse.ir.ops import replaced
from demitasse.ir.value import Operand, Value, as_value
from demitasse.protos.schema import Message, enum_name
from demitasse.support.errors import Error
from demitasse.support.sizes import Size, minimum

Pair = tuple[float, float]  # x and y

# Boxes lie along a last axis, as left, top, right and bottom.


def _by_side(x: Operand, y: Operand, rank: int) -> Value:
    """`x` for the left and right of boxes, and `y` for the top and bottom."""
    return where(aligned(constant([1, 0, 1, 0]), rank - 1, rank), x, y)


def _corners(boxes: Value) -> tuple[Value, Value]:
    return narrow(boxes, boxes.rank - 1, 0, 2), narrow(boxes, boxes.rank - 1, 2, 2)


def _around_pixels(boxes: Value) -> Value:
    """R-CNN's boxes name their last pixel, which ends one further on."""
    return boxes + aligned(constant([0, 0, 1, 1]), boxes.rank - 1, boxes.rank)


def _grid(like: Value, steps: tuple[Operand, Operand], shapes: Sequence[tuple[Pair, Pair]]) -> Value:
    """(H, W, shapes, 4): in each cell, boxes of these sizes whose centres are these numbers of steps into it."""
    sizes, centres = np.tile(np.swapaxes(shapes, 0, 1), 2)
    cells = _by_side(arange(like.shape[3], 1, 4), arange(like.shape[2], 0, 4), 4)
    halves = constant(sizes * [-0.5, -0.5, 0.5, 0.5])
    return (cells + aligned(constant(centres), 2, 4)) * _by_side(*steps, 4) + aligned(halves, 2, 4)


def _moved(priors: Value, offsets: Value) -> Value:
    """Offsets move a prior's centre by a share of its size, and then scale it by their exponential."""
    (low, high), (shift, growth) = _corners(priors), _corners(offsets)
    centre, half = shift * (high - low) + (low + high) / 2, build.exp(growth) * ((high - low) / 2)
    return concat([centre - half, centre + half], offsets.rank - 1)


def _survivors(layer: Layer, boxes: Value, scores: Value, top_k: int, most: int, *limits: float) -> tuple[Value, Value]:
    """After suppression, each class's best boxes' indices and scores; the lowest float is the score of no box."""
    layer.require(scores.shape[2], ">=", 1, "it has no boxes to choose from")
    layer.numbered(scores.shape[1] * scores.shape[2], "scores")
    if not all(map(math.isfinite, limits)):
        raise Error("its thresholds must be finite")
    candidates = minimum(top_k, scores.shape[2]) if top_k > 0 else scores.shape[2]
    kept = minimum(most, candidates) if most > 0 else candidates
    found = narrow(ops.NonMaxSuppression(candidates, kept, *limits)(boxes, scores), 2, 0, kept)
    indices = build.maximum(found, 0)
    return indices, where(found < 0, -FLOAT_MAX, ops.Gather(2)(scores, indices))


def _prior_sizes(p: Message) -> list[Pair]:
    if not all(0 < size < 2**31 for size in (*p.min_size, *p.max_size, *p.aspect_ratio, *p.width, *p.height)):
        raise Error("its sizes and aspect ratios must be positive")
    if p.width or p.height:
        if len(p.width) != len(p.height) or p.min_size or p.max_size or p.aspect_ratio:
            raise Error("give as many heights as widths, and with them no min_size, max_size or aspect_ratio")
        return list(zip(p.width, p.height, strict=True))
    if not p.min_size:
        raise Error("min_size is missing")
    if len(p.max_size) not in (0, len(p.min_size)) or any(map(float.__le__, p.max_size, p.min_size)):
        raise Error("give no max_size, or a larger one for each min_size")
    ratios: list[float] = []
    for ratio in p.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    sizes: list[Pair] = []
    for index, least in enumerate(map(int, p.min_size)):
        sides = [least, *(math.sqrt(least * int(most)) for most in p.max_size[index : index + 1])]
        sizes += [(side, side) for side in sides] + [(least * ratio**0.5, least / ratio**0.5) for ratio in ratios]
    return sizes


def _setting_pair(p: Message, both: str, stem: str) -> Pair | None:
    """A setting given once, or as `_w` and `_h`, or not at all."""
    sides = (f"{stem}_w", f"{stem}_h")
    if not any(map(p.HasField, (both, *sides))):
        return None
    x, y = (getattr(p, both if p.HasField(both) else side) for side in sides)
    if not (x > 0 and y > 0) or (p.HasField(both) and any(map(p.HasField, sides))):
        raise Error(f"give either {both} or both {sides[1]} and {sides[0]}, above 0")
    return x, y


@layer_type("PriorBox")
def prior_box(layer: Layer, features: Value, image: Value) -> Value:
    """As in SSD, and unlike OpenCV, `min_size` and `max_size` are cut to whole numbers and `clip` is off by default."""
    p = layer.proto.prior_box_param
    for bottom in (features, image):
        layer.rank(bottom, 4)
    if len(p.offset_w) != len(p.offset_h):
        raise Error("give as many offset_h as offset_w")
    if len(p.variance) not in (0, 1, 4) or min(p.variance, default=1) <= 0:
        raise Error("give one variance or four, above 0")
    width, height = map(as_value, _setting_pair(p, "img_size", "img") or (image.shape[3], image.shape[2]))
    steps = _setting_pair(p, "step", "step") or (width / features.shape[3], height / features.shape[2])
    centres = list(zip(p.offset_w, p.offset_h, strict=True)) or [(p.offset, p.offset)]
    boxes = _grid(features, steps, [(size, centre) for size in _prior_sizes(p) for centre in centres])
    boxes = boxes / _by_side(width, height, 4)
    variances = build.broadcast(aligned(constant(p.variance or [0.1]), 3, 4), boxes.shape)
    parts = (build.clamp(boxes, 0, 1) if p.clip else boxes, variances)
    return concat([reshape(part, (1, 1, boxes.count)) for part in parts], 1)


def _decoded(layer: Layer, p: Message, offsets: Value, priors: Value, sets: int) -> Value:
    """(N, sets, priors, 4)."""
    layer.require(priors.rank, ">=", 3, "its priors need {1} axes, not {0}")
    count = priors.shape[2] // 4
    offsets = layer.reshape(offsets, (offsets.shape[0], count, sets, 4), "location predictions")
    offsets, flat = build.transpose(offsets, (0, 2, 1, 3)), reshape(priors, (priors.count,))

    def part(index: int) -> Value:
        layer.require(priors.count, ">=", 4 * count * (index + 1), "its priors hold {0} values but need {1}")
        return reshape(narrow(flat, 0, 4 * count * index, 4 * count), (1, 1, count, 4))

    boxes, code = part(0), enum_name(p, "code_type")
    offsets = offsets if p.variance_encoded_in_target else offsets * part(1)
    if code == "CORNER":
        return boxes + offsets
    if code == "CENTER_SIZE":
        return _moved(boxes if p.normalized_bbox else _around_pixels(boxes), offsets)
    low, high = _corners(boxes)
    return boxes + offsets * concat([high - low] * 2, 3)


def _limit(settings: Message, name: str) -> int:
    number: int = getattr(settings, name)
    if number == 0:
        raise Error(f"{name} is 0, which keeps nothing; give at least 1, or -1 for no limit")
    return number


def _best_in_order(scores: Value, k: Size) -> Value:
    """The columns of each row's `k` best scores, from left to right."""
    if k == scores.shape[1]:
        return build.broadcast(arange(k, 1, 2), scores.shape)
    best = ops.TopK(k)(scores)
    return ops.Gather(1)(best, ops.TopK(k)(-best))


@layer_type("DetectionOutput")
def detection_output(layer: Layer, offsets: Value, scores: Value, priors: Value, image: Value | None = None) -> Value:
    """Rows of image, label, score and box; if there are none, one of -1 per image. It saves and shows nothing."""
    p, nms = layer.proto.detection_output_param, layer.proto.detection_output_param.nms_param
    classes, batch = layer.positive(p, "num_classes"), offsets.shape[layer.axis(0, offsets)]
    if not (nms.nms_threshold >= 0 and 0 < nms.eta <= 1):
        raise Error("nms_threshold must be at least 0, and eta above 0 and at most 1")
    boxes = _decoded(layer, p, offsets, priors, 1 if p.share_location else classes)
    if p.clip and (p.normalized_bbox or image):
        edges = (image.shape[-1] - 1, image.shape[-2] - 1) if image and not p.normalized_bbox else (1, 1)
        boxes = build.clamp(boxes, 0, _by_side(*edges, 4))
    count = boxes.shape[2]
    scores = build.transpose(layer.reshape(scores, (batch, count, classes), "confidences"), (0, 2, 1))
    labels = [label for label in range(classes) if label != p.background_label_id]
    if not labels:
        raise Error("its only class is the background")

    def foreground(x: Value) -> Value:
        if x.shape[1] in (1, len(labels)):
            return x
        before = p.background_label_id
        return concat([narrow(x, 1, 0, before), narrow(x, 1, before + 1, len(labels) - before)], 1)

    boxes, keep = foreground(boxes), _limit(p, "keep_top_k")
    least = max(p.confidence_threshold, -FLOAT_MAX) if p.HasField("confidence_threshold") else -FLOAT_MAX
    extents = boxes if p.normalized_bbox else _around_pixels(boxes)
    limits = (_limit(nms, "top_k"), keep, least, nms.nms_threshold, nms.eta)
    indices, scores = _survivors(layer, extents, foreground(scores), *limits)
    if not p.share_location:
        indices = indices + arange(len(labels), 1, 3) * count
    names = build.broadcast(aligned(constant(labels), 1, 3), replaced(scores.shape, 0, 1))
    names, scores, indices = (build.as_matrix(x, 1) for x in (names, scores, indices))
    chosen = _best_in_order(scores, minimum(keep, scores.shape[1]) if keep > 0 else scores.shape[1])
    names, scores, indices = (aligned(ops.Gather(1)(x, chosen), 0, 3) for x in (names, scores, indices))
    boxes = ops.Gather(1)(reshape(boxes, (batch, boxes.shape[1] * count, 4)), indices)
    found = scores > -FLOAT_MAX
    columns = [where(found, x, -1) for x in (names, scores, boxes)]
    rows = build.as_matrix(concat([build.broadcast(arange(batch, 0, 3), found.shape), *columns], 2), 2)
    placeholders = (arange(found.shape[1], 1, 3) < 1) * (build.reduce("sum", found, (0, 1)) < 1)
    return build.stop(aligned(take_rows(rows, positions_where(layer, found + placeholders)), 2, 4))


@layer_type("Proposal", tops=range(1, 3))
def proposal(layer: Layer, scores: Value, offsets: Value, image_info: Value) -> list[Value]:
    """Regions, as many as survive, and their scores. Small ones stay, as in OpenCV, unless `min_size` is given.

    It also stands in for the Python layer `rpn.proposal_layer.ProposalLayer`, with py-faster-rcnn's default
    configuration: `min_size` 16, and 300 of 6000 boxes, or 2000 of 12000 in training. Its `cfg` is not read.
    """
    p = layer.proto.proposal_param
    layer.rank(scores, 4)
    stride, base = layer.positive(p, "feat_stride"), layer.positive(p, "base_size")
    ratios, scales = p.ratio or (0.5, 1, 2), p.scale or (8, 16, 32)
    if not all(0 < number < math.inf for number in (*ratios, *scales)):
        raise Error("its ratios and scales must be positive")
    sides = [(width, round(width * ratio)) for ratio in ratios for width in [round(base / ratio**0.5)]]
    shapes = [((w * scale, h * scale), (base / 2 / stride,) * 2) for w, h in sides for scale in scales]
    (batch, _, *extents), count = scores.shape, len(shapes)
    scores = narrow(layer.conform(scores, (batch, 2 * count, *extents), "bottom 0"), 1, count, count)
    offsets = layer.conform(offsets, (batch, 4 * count, *extents), "bottom 1")
    layer.require(image_info.count, ">=", 3 * batch, "it needs a height, width and scale for each image in bottom 2")
    image_info = layer.reshape(image_info, (batch, 1, 1, image_info.count // batch), "values in bottom 2")
    height, width, zoom = (narrow(image_info, 3, index, 1) for index in range(3))

    anchors = aligned(build.as_matrix(_grid(scores, (stride, stride), shapes), 3), 2, 4)
    offsets = reshape(build.move_axis(offsets, 1, 3), (batch, *anchors.shape[1:]))
    boxes = build.clamp(_moved(anchors, offsets), 0, _by_side(width, height, 4) - 1)
    low, high = _corners(boxes)
    too_small = build.reduce("max", high - low + 1 < zoom * p.min_size, (3,))
    scores = where(too_small, -FLOAT_MAX, reshape(build.move_axis(scores, 1, 3), too_small.shape))
    limits = (p.pre_nms_topn, p.post_nms_topn, -FLOAT_MAX, p.nms_thresh)
    indices, scores = _survivors(layer, _around_pixels(boxes), reshape(scores, scores.shape[:3]), *limits)
    indices, scores = aligned(indices, 0, 4), aligned(scores, 0, 4)
    regions = concat([build.broadcast(arange(batch, 0, 4), scores.shape), ops.Gather(2)(boxes, indices)], 3)
    found = positions_where(layer, scores > -FLOAT_MAX)
    return [build.stop(take_rows(build.as_matrix(x, 3), found)) for x in (regions, scores)]
