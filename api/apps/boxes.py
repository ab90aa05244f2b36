"""Boxes: arrays whose rows are left, top, right and bottom, all of which are pixels inside the box."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Boxes = NDArray[Any]

_PAST = np.array([0, 0, 1, 1])
_TABLE_ROWS = 256  # of overlaps that suppression holds at a time


def outlines(boxes: Boxes) -> Boxes:
    """The lines around the boxes, whose right and bottom lie past the last pixel."""
    return np.asarray(boxes + _PAST)


def rescaled(boxes: Boxes, old: tuple[int, int], new: tuple[int, int]) -> Boxes:
    """From a picture of one width and height to the same at another, and cut to fit it."""
    edges = np.rint(outlines(boxes) * np.tile(np.divide(new, old), 2)) - _PAST
    edges[:, 2:] = np.maximum(edges[:, 2:], edges[:, :2])
    fitted: Boxes = edges.clip(0, np.tile(new, 2) - 1).astype(np.int64)
    return fitted


def _overlaps(first: Boxes, second: Boxes, of_smaller: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each pair of outlines, the area that they share, and that of their union or of the smaller."""
    a, b = np.ascontiguousarray(first.T)[:, :, None], np.ascontiguousarray(second.T)
    width, height = (np.maximum(np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]), 0) for i in range(2))
    area_a, area_b = ((right - left) * (bottom - top) for left, top, right, bottom in (a, b))
    shared = width * height
    return shared, np.minimum(area_a, area_b) if of_smaller else area_a + area_b - shared


def overlaps(first: Boxes, second: Boxes) -> NDArray[Any]:
    """Intersection over union, with a row for each of the first."""
    return np.asarray(np.divide(*_overlaps(outlines(first), outlines(second))))


def suppress(edges: Boxes, scores: NDArray[Any], most_overlap: float, of_smaller: bool = False) -> NDArray[Any]:
    """Non-maximum suppression: best first, the outlines that overlap no better one that is kept by more than this.

    Overlap is the shared area over that of the union, or over that `of_smaller`.
    """
    order = np.argsort(-scores, kind="stable")
    edges, kept, alive = edges[order], [], np.ones(len(order), bool)
    for start in range(0, len(order), _TABLE_ROWS):
        shared, whole = _overlaps(edges[start : start + _TABLE_ROWS], edges, of_smaller)
        for index, spared in enumerate(shared <= most_overlap * whole, start):
            if alive[index]:
                kept.append(index)
                alive &= spared
    return order[kept]


def average_precision(found: Iterable[tuple[float, str, Boxes]], truth: dict[str, Boxes]) -> float:
    """PASCAL VOC's, since 2010, for one class. `found` has each detection's score, picture and box."""
    claimed: set[tuple[str, int]] = set()
    hits = []
    for _, picture, box in sorted(found, key=lambda one: -one[0]):
        shares, before = overlaps(np.reshape(box, (1, 4)), truth[picture])[0], len(claimed)
        if shares.max(initial=0) >= 0.5:
            claimed.add((picture, int(shares.argmax())))
        hits.append(len(claimed) > before)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope @ hits) / sum(map(len, truth.values()))
