"""pycaffe's Detector, which scores windows of an image as R-CNN does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe.image_net import ImageNet
from demitasse.caffe.images import load_image, resize_image
from demitasse.caffe.refusals import BadValue
from demitasse.support.files import StrPath
from demitasse.support.sizes import shape_text


class Detector(ImageNet):
    """A window is (top, left, bottom, right). `context_pad` pixels at each edge of the input show what is around it."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name = self.inputs[0]
        shape = self.blobs[name].shape[1:]
        if context_pad and not 0 < 2 * context_pad < min(shape[1:]):
            raise BadValue(f"context_pad {context_pad} must be under half of the input's {shape_text(shape[1:])}")
        self.context_pad = context_pad
        self.crop_mean = self.transformer.deprocess(name, np.zeros(shape, np.float32))  # what the net sees as 0
        self.crop_dims = np.array(self.crop_mean.shape)

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[ArrayLike]]]) -> list[dict[str, Any]]:
        """For each window of each (file, windows) pair, a dict of its "filename", "window" and "prediction"."""
        detections: list[dict[str, Any]] = []

        def crops() -> Iterator[NDArray[Any]]:
            for filename, windows in images_windows:
                image = load_image(filename, color=self.crop_dims[2] != 1)
                for window in windows:
                    detections.append({"filename": filename, "window": window})
                    yield self.crop(image, window)

        for index, prediction in enumerate(self._scores(crops())):
            detections[index]["prediction"] = prediction
        return detections

    def crop(self, im: NDArray[Any], window: ArrayLike) -> NDArray[Any]:
        """The window's pixels. With context they are at the input's size, and the mean lies beyond the image."""
        corners = np.reshape(window, (2, 2))
        if not self.context_pad:
            return _inside(im, corners, window)
        size = self.crop_dims[:2]
        half = (corners[1] - corners[0] + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        widened = np.rint([corners[0] + half - reach, corners[0] + half + reach])
        visible = widened.clip(0, im.shape[:2])
        pixels = _inside(im, visible, window)
        zoom = size / (widened[1] - widened[0] + 1)
        start = np.rint((visible[0] - widened[0]) * zoom).astype(int)
        end = np.minimum(start + np.rint((visible[1] - visible[0] + 1) * zoom).astype(int), size)
        canvas = self.crop_mean.copy()
        canvas[start[0] : end[0], start[1] : end[1]] = resize_image(pixels, end - start)
        return canvas


def _inside(image: NDArray[Any], corners: NDArray[Any], window: ArrayLike) -> NDArray[Any]:
    top, left, bottom, right = corners.clip(0).astype(int).flat
    pixels = image[top:bottom, left:right]
    if not pixels.size:
        raise BadValue(
            f"window {window!s} (top, left, bottom, right) has no pixel of the {shape_text(image.shape)} image"
        )
    return pixels
