"""pycaffe's `caffe.io.Transformer`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.caffe.images import resize_image
from demitasse.caffe.refusals import BadValue
from demitasse.caffe.resampling import Pixels
from demitasse.support.errors import listed, quoted
from demitasse.support.sizes import shape_text


class Transformer:
    """Turns an image into a net's input. `inputs` has each input's shape, batch axis included.

    The steps are: resize, transpose, swap channels, multiply by the raw scale, subtract the mean, and multiply by
    the input scale. All but the first happen only once they are set.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, float] = {}

    def _item_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise BadValue(f"the transformer has no input {quoted(name)}; it has {listed(self.inputs)}")
        return tuple(self.inputs[name])[1:]

    def preprocess(self, in_: str, data: ArrayLike) -> Pixels:
        """A new array for one item of input `in_`, from an image of height x width x channels."""
        item = resize_image(data, self._item_shape(in_)[1:])
        try:
            if (axes := self.transpose.get(in_)) is not None:
                item = np.ascontiguousarray(item.transpose(axes))
            if (channels := self.channel_swap.get(in_)) is not None:
                item = item[list(channels)]
            for step, setting in (
                (np.multiply, self.raw_scale),
                (np.subtract, self.mean),
                (np.multiply, self.input_scale),
            ):
                if (value := setting.get(in_)) is not None:
                    step(item, value, out=item)
        except (ValueError, IndexError) as error:
            raise BadValue(
                f"an image of {shape_text(np.shape(data))} (height x width x channels) does not fit the settings of "
                f"input {quoted(in_)}, which is {shape_text(tuple(self.inputs[in_]))}: {error}"
            ) from None
        return item

    def deprocess(self, in_: str, data: ArrayLike) -> NDArray[Any]:
        """The inverse of `preprocess`, but for the resizing. `data` is one item, or a batch of one."""
        item, rank = np.array(data), len(self._item_shape(in_))
        if item.ndim > rank and len(item) == 1:
            item = item[0]
        for step, setting in (np.divide, self.input_scale), (np.add, self.mean), (np.divide, self.raw_scale):
            if (value := setting.get(in_)) is not None:
                item = step(item, value, dtype=np.result_type(item, np.float32))
        if (channels := self.channel_swap.get(in_)) is not None:
            item = item[np.argsort(channels)]
        axes = self.transpose.get(in_)
        return item.squeeze() if axes is None else item.transpose(*np.argsort(axes))

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) puts an image's channels first."""
        rank = len(self._item_shape(in_))
        if len(order) != rank:
            raise BadValue(f"an item of input {quoted(in_)} has {rank} axes, but the order {order} has {len(order)}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        channels = self._item_shape(in_)[0]
        if len(order) != channels:
            raise BadValue(f"input {quoted(in_)} has {channels} channels, but the order {order} has {len(order)}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """255 suits `load_image` and a net that was trained on bytes."""
        self._item_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """One value for each channel, or a whole image (channels first), which is resized to the input."""
        shape, given = self._item_shape(in_), np.asarray(mean)
        planes = given[:, None, None] if given.ndim == 1 else given[None] if given.ndim == 2 else given
        if planes.ndim != 3 or len(planes) != shape[0]:
            raise BadValue(
                f"the mean is {shape_text(given.shape)}, but input {quoted(in_)} needs {shape[0]} values "
                f"or an image like {shape_text(shape)}"
            )
        if given.ndim > 1 and planes.shape != shape:
            planes = resize_image(planes.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = planes

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._item_shape(in_)
        self.input_scale[in_] = scale
