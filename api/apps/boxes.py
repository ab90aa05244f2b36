"""Boxes: arrays whose rows are left, top, right and bottom, all of which are pixels inside the box."""

import csv
import io
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from demitasse.support.errors import Error, listed
from demitasse.support.files import StrPath, read_bytes

Boxes: TypeAlias = NDArray[Any]

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class Marked(NamedTuple):
    """One picture's boxes, and what is in each."""

    boxes: Boxes
    labels: list[str]


def read_boxes(path: StrPath, labelled: bool) -> dict[str, Marked]:
    """A CSV file's rows by picture, whose path is relative to that file. A row with no box is a picture of nothing."""
    text = read_bytes(path).decode("utf-8-sig", "surrogateescape")
    reader = csv.DictReader(io.StringIO(text, ""), restval="", delimiter=max(",;\t", key=text.split("\n", 1)[0].count))
    found: dict[str, list[tuple[list[float], str]]] = {}
    try:
        names = [name.strip().lower() for name in reader.fieldnames or ()]
        reader.fieldnames = names = ["label" if name == "class" and "label" not in names else name for name in names]
        if missing := [name for name in ("filename", *_EDGES, *["label"] * labelled) if name not in names]:
            raise Error(f"{path}: its first line must name the columns; it lacks {listed(missing)}")
        for row in reader:
            name, label, *edges = (row.get(column, "").strip() for column in ("filename", "label", *_EDGES))
            if not (name or label or any(edges)):
                continue
            marks = found.setdefault(os.path.normpath(os.path.join(os.path.dirname(path), name)), [])
            if label or any(edges):
                left, top, right, bottom = box = list(map(float, edges))
                if not (name and np.isfinite(box).all() and left < right and top < bottom) or (labelled and not label):
                    raise ValueError
                marks.append((box, label))
    except (ValueError, csv.Error):
        wanted = f"a filename, {'a label, ' * labelled}and numbers with xmin below xmax and ymin below ymax"
        raise Error(f"{path}:{reader.line_num}: expected {wanted}") from None
    if not any(found.values()):
        raise Error(f"{path}: it has no boxes")
    return {
        name: Marked(np.reshape([box for box, _ in marks], (-1, 4)), [label for _, label in marks])
        for name, marks in found.items()
    }


def rescaled(boxes: Boxes, old: tuple[int, int], new: tuple[int, int]) -> Boxes:
    """From a picture of one width and height to the same at another, and cut to fit it."""
    past = np.array([0, 0, 1, 1])
    edges = np.rint((boxes + past) * np.tile(np.divide(new, old), 2)) - past
    edges[:, 2:] = np.maximum(edges[:, 2:], edges[:, :2])
    fitted: Boxes = edges.clip(0, np.tile(new, 2) - 1).astype(np.int64)
    return fitted


def overlaps(first: Boxes, second: Boxes) -> NDArray[Any]:
    """Intersection over union, with a row for each of the first."""

    def area(low: Boxes, high: Boxes) -> Any:
        return (high - low + 1).clip(0).prod(axis=-1)

    a, b = first[:, None], second[None]
    shared = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    return np.asarray(shared / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared))


def suppress(boxes: Boxes, scores: NDArray[Any], most_overlap: float) -> list[int]:
    """Non-maximum suppression: best first, the boxes that overlap no better one that is kept by more than this."""
    kept, order = [], np.argsort(-scores, kind="stable")
    while len(order):
        kept.append(int(order[0]))
        order = order[1:][overlaps(boxes[order[:1]], boxes[order[1:]])[0] <= most_overlap]
    return kept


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
