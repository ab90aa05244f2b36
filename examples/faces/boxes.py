"""What the face detectors share. A box is a row of left, top, right, bottom and score."""

import numpy as np


def suppress(boxes, limit, of_smaller=False):
    """The indices of the boxes left, best first, once each has removed those that overlap it by more than `limit`.

    Overlap is the shared area over the area of both together, or over that `of_smaller`.
    """
    order = np.argsort(-boxes[:, 4], kind="stable")
    left, top, right, bottom = boxes[order, :4].T
    areas, kept, alive = (right - left) * (bottom - top), [], np.ones(len(order), bool)
    for start in range(0, len(order), 256):  # a table of overlaps, for so many boxes at a time
        rows = np.s_[start : start + 256, np.newaxis]
        width = np.minimum(right[rows], right) - np.maximum(left[rows], left)
        height = np.minimum(bottom[rows], bottom) - np.maximum(top[rows], top)
        shared = np.maximum(width, 0) * np.maximum(height, 0)
        apart = shared <= limit * (np.minimum(areas[rows], areas) if of_smaller else areas[rows] + areas - shared)
        for index, spared in enumerate(apart, start):
            if alive[index]:
                kept.append(index)
                alive &= spared
    return order[kept]
