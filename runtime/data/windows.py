"""The WindowData layer: boxes cut from images and warped to a square, as R-CNN trains on."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from demitasse.protos.datum import encode_datum
from demitasse.protos.schema import Message
from demitasse.runtime.data.images import decode_image
from demitasse.runtime.data.kernels import Kernels, Pixels
from demitasse.runtime.data.lists import read_lines
from demitasse.runtime.data.source import Batch, Loader, Position, layer_stream, naming, required
from demitasse.runtime.data.transform import Transform, read_mean
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.files import read_bytes
from demitasse.support.sizes import shape_text

_single = np.float32  # boxes are rounded from Caffe's single-precision arithmetic


class _Window(NamedTuple):
    image: str
    line: int
    label: int
    overlap: float
    box: tuple[int, ...]  # left, top, right and bottom, all inside it


def _read_windows(path: str, root: str) -> list[_Window]:
    """For each image: `# index`, its file on a line, channels, height, width, a count, and that many windows."""
    lines = read_lines(path)
    # Caffe splits at every blank. Here a file's name may also hold some, if it has its line to itself.
    words = (
        (number, word)
        for number, line in lines
        for word in (line.split() if line[-1].isdecimal() or line[0] == "#" else [line])
    )
    number = 0

    def take() -> str:
        nonlocal number
        number, word = next(words, (number, ""))
        return word

    def whole() -> int:
        if abs(value := int(take())) >= 2**31:
            raise ValueError
        return value

    windows = []
    try:
        while mark := take():
            if mark != "#" or not take().isdecimal():
                raise ValueError
            image = root + take()
            *_, count = (whole() for _ in range(4))
            for _ in range(count):
                label, overlap, box = whole(), float(_single(take())), tuple(whole() for _ in range(4))
                windows.append(_Window(image, number, label, overlap, box))
    except ValueError:
        raise Error(
            f"{path}:{number}: it is cut short or malformed at {quoted(dict(lines)[number])}; each image has "
            '"# index", a file, channels, height, width, a count and that many of "label overlap x1 y1 x2 y2"'
        ) from None
    return windows


def _round(value: np.float32) -> int:
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))


class WindowLoader(Loader):
    def __init__(self, proto: Message, training: bool, seed: int, kernels: Kernels) -> None:
        settings, transform = proto.window_data_param, proto.transform_param
        size, self._side = required(settings, "batch_size"), required(transform, "crop_size")
        self._path, self._context = required(settings, "source"), settings.context_pad
        self._square, self._mirror = settings.crop_mode == "square", transform.mirror
        self._kernels, self._stream = kernels, layer_stream(proto)
        self._read = cache(read_bytes) if settings.cache_images else read_bytes
        if 2 * self._context >= self._side:
            raise Error(f"context_pad {self._context} on each side leaves nothing of crop_size {self._side}")
        if not 0 <= settings.fg_fraction <= 1:
            raise Error(f"fg_fraction {settings.fg_fraction:g} is not between 0 and 1")
        plain = type(transform)(scale=transform.scale, mean_file=transform.mean_file)
        self._transform = Transform(kernels, plain, training, self._stream, self._central_mean(transform))
        with naming("a window"):
            self.shapes = [(size, *self._transform.item_shape((3, self._side, self._side))), (size,)]
        self._settings = settings
        self._pools = self._sort_windows(settings, _read_windows(self._path, settings.root_folder))
        self._quotas(size)
        self.start = Position(seed)

    def _central_mean(self, transform: Message) -> Array:
        mean = read_mean(transform)
        if mean.ndim == 1:
            return mean
        start = (mean.shape[2] - self._side) // 2  # Caffe takes both margins from the width
        if start < 0 or start + self._side > mean.shape[1]:
            raise Error(f"{transform.mean_file}: it is {shape_text(mean.shape)}, too small for crop_size {self._side}")
        return mean[:, start : start + self._side, start : start + self._side]

    def _sort_windows(self, settings: Message, windows: list[_Window]) -> tuple[list[_Window], list[_Window]]:
        objects = [window for window in windows if window.overlap >= settings.fg_threshold]
        limit = min(settings.fg_threshold, settings.bg_threshold)
        background = [window._replace(label=0) for window in windows if window.overlap < limit]
        if wrong := next((window for window in objects if window.label < 1), None):
            raise Error(f"{self._path}:{wrong.line}: a foreground window needs a label above 0, not {wrong.label}")
        return background, objects

    def _quotas(self, size: int) -> list[tuple[list[_Window], int]]:
        """The background windows and how many of them a batch has, and the same for the foreground."""
        settings, (background, objects) = self._settings, self._pools
        count = int(_single(size) * _single(settings.fg_fraction))
        if count and not objects:
            raise Error(f"{self._path}: no window's overlap reaches fg_threshold {settings.fg_threshold:g}")
        if count < size and not background:
            raise Error(f"{self._path}: no window's overlap is below bg_threshold {settings.bg_threshold:g}")
        return [(background, size - count), (objects, count)]

    def load(self, position: Position, spare: list[Array]) -> Batch:
        random = np.random.default_rng([position.seed, self._stream, position.item])
        rank, ranks = self.shard
        quotas = self._quotas(self._settings.batch_size * ranks)
        drawn = [pool[random.integers(len(pool))] for pool, count in quotas for _ in range(count)]
        mirrors = [self._mirror and bool(random.integers(2)) for _ in drawn]
        chosen, mirrors = drawn[rank::ranks], mirrors[rank::ranks]  # so that each rank has both kinds
        keys = [f"{self._path}:{window.line}" for window in chosen]
        records, padding = [], np.ones((len(chosen), 1, self._side, self._side), bool)
        for index, window in enumerate(chosen):
            with naming(keys[index]):
                contents = self._read(window.image)
                with naming(window.image):
                    warped, top, left = self._warp(decode_image(contents, True), window.box, mirrors[index])
            area = np.s_[:, top : top + warped.shape[1], left : left + warped.shape[2]]
            square = np.zeros((3, self._side, self._side), np.uint8)
            square[area], padding[index][area] = warped, False
            records.append(encode_datum(square, window.label))
        tops = self._transform.apply(records, position, spare, keys.__getitem__)
        np.copyto(tops[0], 0, where=padding)
        return Batch(tops, keys.copy, Position(position.seed, position.item + len(drawn)))

    def _warp(self, image: Pixels, box: tuple[int, ...], mirrored: bool) -> tuple[Pixels, int, int]:
        """The part of the box and its context that is in the image, and where that goes in the square."""
        left, top, right, bottom = box
        inside = min(left, top) >= 0 and right < image.shape[2] and bottom < image.shape[1]
        widened = self._context or self._square
        if widened:
            left, top, right, bottom = self._widen(*box)
        if right >= left and bottom >= top and (inside or widened):
            rows, height, above = self._fit(top, bottom, image.shape[1], False)
            columns, width, before = self._fit(left, right, image.shape[2], mirrored)
            if min(height, width) > 0:
                warped = self._kernels.resize(image[:, rows, columns], height, width)
                return warped[:, :, :: -1 if mirrored else 1], above, before
        raise Error(f"the window {' '.join(map(str, box))} is empty or outside the {shape_text(image.shape)} image")

    def _widen(self, left: int, top: int, right: int, bottom: int) -> list[int]:
        halves = np.array([right - left + 1, bottom - top + 1], _single) / 2
        centre = np.array([left, top], _single) + halves
        reach = (halves.max() if self._square else halves) * (_single(self._side) / (self._side - 2 * self._context))
        return [_round(edge) for edge in (*(centre - reach), *(centre + reach))]

    def _fit(self, first: int, last: int, size: int, mirrored: bool) -> tuple[slice, int, int]:
        """Along one axis: the pixels that exist, their length once warped, and the padding before them."""
        scale = _single(self._side) / _single(last - first + 1)
        start, stop = max(first, 0), min(last + 1, size)
        padding = _round(_single(last + 1 - stop if mirrored else start - first) * scale)
        return slice(start, stop), min(_round(_single(stop - start) * scale), self._side - padding), padding
