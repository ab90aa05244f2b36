"""pycaffe's Classifier."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe import images
from demitasse.caffe.image_net import ImageNet
from demitasse.runtime.native import Array
from demitasse.support.files import StrPath


class Classifier(ImageNet):
    """Resizes images to `image_dims` (by default the net's own size), crops them to the net's size and scores them."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Iterable[NDArray[Any]], oversample: bool = True) -> Array:
        """Each image's scores: the mean over ten crops, or without `oversample` those of the central one."""
        resized = (images.resize_image(image, self.image_dims) for image in inputs)
        if not oversample:
            return self._scores(images.centre_crop(image, *self.crop_dims) for image in resized)
        scores = self._scores(crop for image in resized for crop in images.oversample([image], self.crop_dims))
        means: Array = scores.reshape(-1, 10, int(np.prod(scores.shape[1:]))).mean(axis=1)
        return means
