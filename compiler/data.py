"""Data layers: from a layer's definition to the source of its batches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from demitasse.codegen.data import data_source
from demitasse.codegen.libraries import build_libraries
from demitasse.codegen.targets import Target
from demitasse.codegen.toolchain import find_toolchain
from demitasse.compiler.fillers import check_filler, fill
from demitasse.compiler.options import native_target
from demitasse.protos.schema import Message
from demitasse.runtime import machine
from demitasse.runtime.data.arrays import DummyLoader, MemorySource
from demitasse.runtime.data.hdf5 import HDF5Loader
from demitasse.runtime.data.image_list import ImageLoader
from demitasse.runtime.data.kernels import Kernels
from demitasse.runtime.data.prefetch import PrefetchedSource
from demitasse.runtime.data.records import RecordLoader
from demitasse.runtime.data.source import LoadedSource, Source, layer_stream, naming
from demitasse.runtime.data.windows import WindowLoader
from demitasse.support.errors import Error, quoted, suggestion
from demitasse.support.sizes import shape_text

Opener = Callable[[Message, str, bool, int], Source]  # takes what open_source does


@dataclass(frozen=True)
class SourceType:
    open: Opener
    least_tops: int = 1
    most_tops: float = math.inf


def open_source(proto: Message, place: str, training: bool, seed: int) -> Source:
    """Give every layer of a net the same seed: they still choose differently, but shuffled databases stay paired."""
    with naming(place, MemoryError):
        if proto.type not in SOURCE_TYPES:
            raise Error(f"{quoted(proto.type)} is not a type of data layer{suggestion(proto.type, SOURCE_TYPES)}")
        kind = SOURCE_TYPES[proto.type]
        least, most = kind.least_tops, kind.most_tops
        if proto.bottom:
            raise Error(f"it takes no bottom, but has {len(proto.bottom)}")
        if not least <= len(proto.top) <= most:
            wanted = least if least == most else f"{least} or {'more' if most == math.inf else most}"
            raise Error(f"it needs {wanted} tops, but has {len(proto.top)}")
        return kind.open(proto, place, training, seed % 2**64)


@cache
def data_kernels(target: Target | None = None) -> Kernels:
    target = target or native_target()
    source = data_source(target)
    return Kernels(build_libraries([source], find_toolchain(target, machine.architecture()), 1)[source])


def _database(proto: Message, place: str, training: bool, seed: int) -> Source:
    ahead = max(1, proto.data_param.prefetch - 1) if proto.data_param.HasField("prefetch") else 1
    return PrefetchedSource(RecordLoader(proto, training, seed, data_kernels()), place, ahead)


def _images(proto: Message, place: str, training: bool, seed: int) -> Source:
    return PrefetchedSource(ImageLoader(proto, training, seed, data_kernels()), place)


def _windows(proto: Message, place: str, training: bool, seed: int) -> Source:
    return PrefetchedSource(WindowLoader(proto, training, seed, data_kernels()), place)


def _hdf5(proto: Message, place: str, training: bool, seed: int) -> Source:
    return LoadedSource(HDF5Loader(proto, seed), place)


def _memory(proto: Message, place: str, training: bool, seed: int) -> Source:
    return MemorySource(proto, place)


def _dummy(proto: Message, place: str, training: bool, seed: int) -> Source:
    settings = proto.dummy_data_param

    def for_each_top(field: str, default: Sequence[Any] = ()) -> list[Any]:
        values, tops = list(getattr(settings, field) or default), len(proto.top)
        if len(values) not in (1, tops):
            raise Error(f"it needs one {field}, or one for each of its {tops} tops, but has {len(values)}")
        return values * (tops // len(values))

    axes = ("num", "channels", "height", "width")
    if not any(getattr(settings, axis) for axis in axes):
        shapes = [tuple(shape.dim) for shape in for_each_top("shape")]
    elif settings.shape:
        raise Error("it has both a shape and num, channels, height or width; keep one kind")
    else:
        shapes = list(zip(*map(for_each_top, axes), strict=True))
    tops: list[Any] = []
    for filler, shape in zip(for_each_top("data_filler", [0.0]), shapes, strict=True):
        if min(shape, default=0) < 0 or math.prod(shape) >= 2**40 or len(shape) > 32:
            raise Error(f"a top cannot have the shape {shape_text(shape)}")
        check_filler(filler, shape)
        draw = partial(fill, filler, shape)
        tops.append(draw if getattr(filler, "type", "constant") != "constant" else draw(np.random.default_rng(seed)))
    return LoadedSource(DummyLoader(shapes, tops, seed, layer_stream(proto)), place)


SOURCE_TYPES: dict[str, SourceType] = {
    "Data": SourceType(_database, 1, 2),
    "DummyData": SourceType(_dummy),
    "HDF5Data": SourceType(_hdf5),
    "ImageData": SourceType(_images, 2, 2),
    "MemoryData": SourceType(_memory, 2, 2),
    "WindowData": SourceType(_windows, 2, 2),
}
