"""CSV files of the boxes in pictures."""

import csv
import io
import os
from typing import NamedTuple

import numpy as np

from demitasse.apps.boxes import Boxes
from demitasse.support.errors import Error, listed
from demitasse.support.files import StrPath, read_text

_EDGES = ("xmin", "ymin", "xmax", "ymax")


class Marked(NamedTuple):
    """One picture's boxes, and what is in each."""

    boxes: Boxes
    labels: list[str]


def read_boxes(path: StrPath, labelled: bool) -> dict[str, Marked]:
    """A CSV file's rows by picture, whose path is relative to that file. A row with no box is a picture of nothing."""
    text = read_text(path, "a CSV file of boxes", "surrogateescape")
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
        wanted = f"a filename, {'a label, ' * labelled}and numbers like 12.5, with xmin below xmax and ymin below ymax"
        raise Error(f"{path}:{reader.line_num}: expected {wanted}") from None
    if not any(found.values()):
        raise Error(f"{path}: it has no boxes")
    return {
        name: Marked(np.reshape([box for box, _ in marks], (-1, 4)), [label for _, label in marks])
        for name, marks in found.items()
    }
