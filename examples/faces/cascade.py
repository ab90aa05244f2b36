"""MTCNN (Zhang, Zhang, Li and Qiao, 2016): three nets, each a closer look at what the one before found.

The published nets were trained from MATLAB, so they see images transposed. A box is a row of left, top, right, bottom
and score.
"""

import numpy as np

from demitasse.apps.boxes import suppress

THRESHOLDS = (0.6, 0.7, 0.7)
SHRINK = 0.709  # from one level of the pyramid to the next: half the area
WINDOW, STRIDE = 12, 2  # of the first net


def as_blob(images):
    blob = np.asarray(images).transpose(0, 3, 2, 1).astype(np.float32, order="C")
    blob -= 127.5
    blob /= 128
    return blob


def moved(boxes, offsets):
    sizes = np.tile(boxes[:, 2:4] - boxes[:, :2], 2)
    return np.column_stack([boxes[:, :4] + offsets * sizes, boxes[:, 4]])


def squares(boxes):
    centres, half = (boxes[:, :2] + boxes[:, 2:4]) / 2, (boxes[:, 2:4] - boxes[:, :2]).max(1, keepdims=True) / 2
    return np.rint(np.hstack([centres - half, centres + half])).astype(int)


def cut_out(image, left, top, right, bottom):
    """Black where the box passes the edge of the image."""
    inside = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if inside.size and inside.shape[:2] == (bottom - top, right - left):
        return inside
    patch = np.zeros((max(bottom - top, 1), max(right - left, 1), 3), image.dtype)
    patch[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return patch


def propose(net, image, resize, smallest):
    """The first net slides over every level of an image pyramid, so each call has another size."""
    found, scale = [np.zeros((0, 9))], WINDOW / smallest
    while min(image.shape[:2]) * scale >= WINDOW:
        height, width = (int(np.ceil(extent * scale)) for extent in image.shape[:2])
        net.setInput(as_blob([resize(image, (width, height))]))
        offsets, scores = net.forward(["conv4-2", "prob1"])
        xs, ys = np.nonzero(scores[0, 1] > THRESHOLDS[0])
        if xs.size:
            corners = np.column_stack([xs, ys]) * STRIDE
            edges = np.hstack([corners, corners + WINDOW]) / scale
            level = np.column_stack([edges, scores[0, 1, xs, ys], offsets[0, :, xs, ys]])
            found.append(level[suppress(level[:, :4], level[:, 4], 0.5)])
        scale *= SHRINK
    rows = np.vstack(found)
    rows = rows[suppress(rows[:, :4], rows[:, 4], 0.7)]
    return moved(rows, rows[:, 5:])


def look_closer(net, layers, side, threshold, image, resize, boxes):
    """The squares around these boxes that a net takes for faces, and what else it says of them."""
    regions = squares(boxes)
    net.setInput(as_blob([resize(cut_out(image, *region), (side, side)) for region in regions.tolist()]))
    scores, *others = net.forward(["prob1", *layers])
    sure = scores[:, 1] > threshold
    return np.column_stack([regions, scores[:, 1]])[sure], *(other[sure] for other in others)


def find_faces(nets, image, resize, smallest=20):
    """Boxes, and five landmarks (x, y) for each, in an RGB image. `resize` takes an image and (width, height)."""
    boxes = propose(nets[0], image, resize, smallest)
    if len(boxes):
        boxes, offsets = look_closer(nets[1], ["conv5-2"], 24, THRESHOLDS[1], image, resize, boxes)
        boxes = moved(boxes, offsets)[suppress(boxes[:, :4], boxes[:, 4], 0.7)]
    if not len(boxes):
        return boxes, np.zeros((0, 5, 2))
    boxes, offsets, points = look_closer(nets[2], ["conv6-2", "conv6-3"], 48, THRESHOLDS[2], image, resize, boxes)
    corners, sizes = boxes[:, np.newaxis, :2], (boxes[:, 2:4] - boxes[:, :2])[:, np.newaxis]
    landmarks = corners + points.reshape(-1, 2, 5).transpose(0, 2, 1) * sizes
    boxes = moved(boxes, offsets)
    kept = suppress(boxes[:, :4], boxes[:, 4], 0.7, of_smaller=True)
    return boxes[kept], landmarks[kept]
