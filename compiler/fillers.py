"""Caffe's fillers: the values a parameter has before it is loaded or learned."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from demitasse.protos.schema import Message, enum_name
from demitasse.protos.weights import Array
from demitasse.support.errors import Error, quoted, suggestion
from demitasse.support.sizes import shape_text

Shape = tuple[int, ...]


def _uniform(low: float, high: float, shape: Shape, generator: Generator) -> Array:
    return generator.random(shape, np.float32) * np.float32(high - low) + np.float32(low)


def _gaussian(filler: Message, shape: Shape, generator: Generator) -> Any:
    values = generator.standard_normal(shape, np.float32) * filler.std + filler.mean
    return values if filler.sparse < 0 else values * (generator.random(shape) < filler.sparse / shape[0])


def _positive_unitball(filler: Message, shape: Shape, generator: Generator) -> Any:
    values = generator.random(shape, np.float32)
    return np.divide(values, values.sum(tuple(range(1, len(shape))), keepdims=True))


def _fan(filler: Message, shape: Shape) -> float:
    fan_in, fan_out = (math.prod(shape) / size for size in (*shape, 1, 1)[:2])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[enum_name(filler, "variance_norm")]


def _xavier(filler: Message, shape: Shape, generator: Generator) -> Any:
    limit = math.sqrt(3 / _fan(filler, shape))
    return _uniform(-limit, limit, shape, generator)


def _bilinear(filler: Message, shape: Shape, generator: Generator) -> Any:
    factor = math.ceil(shape[-1] / 2)
    ramp = 1 - abs(np.arange(shape[-1]) - (shape[-1] - 1) / 2) / factor
    return np.outer(ramp, ramp)


_FILLERS: dict[str, Callable[[Message, Shape, Generator], Any]] = {
    "bilinear": _bilinear,
    "constant": lambda filler, shape, generator: filler.value,
    "gaussian": _gaussian,
    "msra": lambda filler, shape, generator: (
        generator.standard_normal(shape, np.float32) * (2 / _fan(filler, shape)) ** 0.5
    ),
    "positive_unitball": _positive_unitball,
    "uniform": lambda filler, shape, generator: _uniform(filler.min, filler.max, shape, generator),
    "xavier": _xavier,
}


def check_filler(filler: Message | float, shape: Shape) -> None:
    if isinstance(filler, float | int):
        return
    if filler.type not in _FILLERS:
        raise Error(f"unknown filler {quoted(filler.type)}{suggestion(filler.type, _FILLERS)}")
    if filler.sparse != -1 and (filler.type != "gaussian" or not shape):
        raise Error(f"only a gaussian filler can be sparse, not {filler.type} for a blob of shape {shape_text(shape)}")
    if filler.type == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise Error(f"the bilinear filler needs square 2-D filters, not {shape_text(shape)}")


def fill(filler: Message | float, shape: Shape, generator: Generator) -> Array:
    values = np.empty(shape, np.float32)
    if values.size:
        values[...] = filler if isinstance(filler, float | int) else _FILLERS[filler.type](filler, shape, generator)
    return values
