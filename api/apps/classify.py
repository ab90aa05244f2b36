"""Naming what a picture shows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image

import demitasse
from demitasse.apps.image_model import ImageModel
from demitasse.apps.photos import find_photos, read_photo
from demitasse.apps.preprocessing import Pixels
from demitasse.apps.streams import Report, loading, warn
from demitasse.runtime.native import Array
from demitasse.support.files import StrPath

BATCH = 8


class Guess(NamedTuple):
    number: int  # the class's
    label: str
    score: float


class Classifier:
    """Any number of threads may use one. `net` is the model, if it is compiled already."""

    def __init__(
        self,
        model: ImageModel,
        *,
        ten_crop: bool = False,
        device: str = "cpu",
        threads: int | None = None,
        net: demitasse.Net | None = None,
    ) -> None:
        self.model, self._ten_crop, self._threads = model, ten_crop, threads
        self._net = net or model.compile(device=device, threads=threads)

    def _scores(self, pictures: Sequence[Pixels]) -> Array:
        steps = self.model.preprocessing
        crops = [crop for one in pictures for crop in (steps.ten_crops(one) if self._ten_crop else [steps.centre(one)])]
        (scores,) = self._net(steps.normalized(crops)).values()
        means: Array = scores.reshape(len(pictures), len(crops) // len(pictures), -1).mean(axis=1)
        return means

    def _best(self, scores: Array, top: int) -> list[Guess]:
        names = self.model.class_names(len(scores))
        return [Guess(i, names[i], float(scores[i])) for i in np.argsort(-scores, kind="stable")[:top].tolist()]

    def __call__(self, photo: Image.Image, top: int = 5) -> list[Guess]:
        """For an RGB picture, such as `read_photo` gives."""
        return self._best(self._scores([self.model.preprocessing.resized(photo)])[0], top)

    def files(self, paths: Iterable[StrPath], top: int = 5, report: Report = warn) -> Iterator[tuple[str, list[Guess]]]:
        """For each file, and each picture in each folder. Those that cannot be read are reported and left out."""

        def load(path: str) -> Pixels:
            return self.model.preprocessing.resized(read_photo(path, self.model.preprocessing.side))

        pictures = loading(load, find_photos(paths), report, 2 * BATCH, self._threads)
        for batch in batched(pictures, 1 if self._ten_crop else BATCH):
            for (path, _), scores in zip(batch, self._scores([pixels for _, pixels in batch]), strict=True):
                yield path, self._best(scores, top)
