"""R-CNN (Girshick et al., 2014): propose windows, warp and score each, and keep the best of those that overlap."""

from collections.abc import Sequence
from itertools import batched
from types import ModuleType
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import demitasse
from demitasse.apps.boxes import Boxes, outlines, rescaled, suppress
from demitasse.apps.image_model import ImageModel
from demitasse.apps.preprocessing import Pixels
from demitasse.runtime.native import Array
from demitasse.support.errors import Error

BATCH = 32
_WORKING_SIDE = 1024  # the warp does not smooth, so windows are cut from a picture of at most this size
_SEARCH_SIDE = 500  # as in the paper; the search's settings are in pixels
_LEAST_SIDE = 12  # of a proposal, at that size


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[int, ...]  # left, top, right and bottom


def shrunk(photo: Image.Image, side: int = _WORKING_SIDE) -> Image.Image:
    zoom = min(side / max(photo.size), 1)
    return photo.resize((max(round(photo.width * zoom), 1), max(round(photo.height * zoom), 1)), reducing_gap=2)


def search_library() -> ModuleType:
    try:
        import cv2

        library: ModuleType = cv2.ximgproc.segmentation
    except (ImportError, AttributeError):
        raise Error(
            "selective search needs opencv-contrib-python-headless, from the `demo` extra, and no other OpenCV package"
        ) from None
    return library


def propose(photo: Image.Image) -> Boxes:
    """Selective search (Uijlings et al., 2013), in its fast mode."""
    search, small = search_library().createSelectiveSearchSegmentation(), shrunk(photo, _SEARCH_SIDE)
    if min(small.size) < _LEAST_SIDE:
        return np.empty((0, 4), np.int64)
    search.setBaseImage(np.ascontiguousarray(np.asarray(small)[..., ::-1]))
    search.switchToSelectiveSearchFast()
    boxes = np.unique(np.reshape(search.process(), (-1, 4)), axis=0)  # they come in a random order
    boxes = boxes[boxes[:, 2:].min(axis=1) >= _LEAST_SIDE]
    return rescaled(np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:] - 1], small.size, photo.size)


def refuse_outside(boxes: Boxes, photo: Image.Image) -> None:
    for box in boxes[(boxes[:, :2] >= photo.size).any(axis=1) | (boxes[:, 2:] < 0).any(axis=1)]:
        edges = ",".join(f"{edge:g}" for edge in box)
        raise Error(f"the box {edges} is outside the picture, which is {photo.width} wide and {photo.height} high")


class Detector:
    """`net` is the model, if it is compiled already."""

    def __init__(
        self, model: ImageModel, *, device: str = "cpu", threads: int | None = None, net: demitasse.Net | None = None
    ) -> None:
        if not 0 <= 2 * model.context < min(model.preprocessing.shape[1:]):
            raise Error(f"a context of {model.context} pixels on each side does not fit the net's input")
        self.model, self._net = model, net or model.compile(device=device, threads=threads)

    def warp(self, photo: Image.Image, box: Boxes) -> Pixels:
        """The window and its context at the input's size, as WindowData has it: the mean lies beyond the picture."""
        steps = self.model.preprocessing
        size, means = np.array(steps.shape[:0:-1]), np.rint(np.broadcast_to(steps.channel_means, 3)).astype(int)
        if context := self.model.context:
            margin = (box[2:] - box[:2] + 1) * context / (size - 2 * context)
            box = np.rint(np.r_[box[:2] - margin, box[2:] + 1 + margin])  # Caffe's box grows by a pixel more
        extent = [*box[:2], *(box[2:] + 1)]
        fill = tuple(int(means[steps.order.index(band)]) for band in "RGB")
        warped = photo.transform(tuple(size), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR, fillcolor=fill)
        return steps.planes(warped)

    def scores(self, photo: Image.Image, windows: Boxes) -> Array:
        """A row for each window, of which there is at least one."""
        working, rows = shrunk(photo), []
        for batch in batched(rescaled(windows, photo.size, working.size), BATCH):
            crops = [self.warp(working, box) for box in batch]
            (scores,) = self._net(self.model.preprocessing.normalized(crops)).values()
            rows.append(scores.reshape(len(batch), -1))
        return np.concatenate(rows)

    def __call__(
        self, photo: Image.Image, windows: Boxes | None = None, threshold: float | None = None, overlap: float = 0.3
    ) -> list[Detection]:
        """The objects in an RGB picture, best first.

        windows: instead of those that selective search proposes.
        threshold: the score to exceed; by default 0.5 for probabilities, and otherwise 0, as for SVMs.
        overlap: how much two objects of one class may overlap, as intersection over union.
        """
        windows = propose(photo) if windows is None else np.reshape(windows, (-1, 4))
        refuse_outside(windows, photo)
        if not len(windows := rescaled(windows, photo.size, photo.size)):
            return []
        if threshold is None:
            threshold = 0.5 if self.model.gives_probabilities else 0
        table, found = self.scores(photo, windows).T, []
        for label, scores in [*zip(self.model.class_names(len(table)), table, strict=True)][self.model.background :]:
            boxes, scores = windows[scores > threshold], scores[scores > threshold]
            for index in suppress(outlines(boxes), scores, overlap):
                found.append(Detection(label, float(scores[index]), tuple(boxes[index].tolist())))
        return sorted(found, key=lambda one: -one.score)


def drawn(photo: Image.Image, detections: Sequence[Detection]) -> Image.Image:
    """A copy with a labelled frame around each."""
    picture, unit = photo.copy(), max(max(photo.size) // 300, 1)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(8 * unit, 10))
    labels = sorted({one.label for one in detections})
    for label, score, box in reversed(detections):
        colour, text = f"hsl({labels.index(label) * 137 % 360}, 100%, 65%)", f"{label} {score:.2f}"
        *_, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(box[0], picture.width - width), 0), max(box[1] - height, 0)
        pen.rectangle(box, outline=colour, width=unit)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left, top), text, "black", font)
    return picture
