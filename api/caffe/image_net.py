"""What Classifier and Detector share."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe.net import TEST, Net
from demitasse.caffe.transformer import Transformer
from demitasse.runtime.native import Array
from demitasse.support.errors import Error
from demitasse.support.files import StrPath


class ImageNet(Net):
    """A trained net with a transformer in front of its first input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise Error(
                f"{model_file}: it needs an Input layer of batch x channels x height x width, as in deploy nets"
            )
        name = self.inputs[0]
        self.transformer = transformer = Transformer({name: self.blobs[name].shape})
        transformer.set_transpose(name, (2, 0, 1))
        settings: list[tuple[Any, Any]] = [
            (transformer.set_mean, mean),
            (transformer.set_input_scale, input_scale),
            (transformer.set_raw_scale, raw_scale),
            (transformer.set_channel_swap, channel_swap),
        ]
        for setter, value in settings:
            if value is not None:
                setter(name, value)

    def _scores(self, images: Iterable[NDArray[Any]]) -> Array:
        """The first output for each image. Only one batch of them is in memory at a time."""
        name, output = self.inputs[0], self.outputs[0]
        items = (self.transformer.preprocess(name, image) for image in images)
        scores = []
        for batch in batched(items, self.blobs[name].num):
            scores.append(self.forward_all(None, **{name: np.stack(batch)})[output])
        return np.concatenate(scores) if scores else np.empty((0, *self.blobs[output].shape[1:]), np.float32)
