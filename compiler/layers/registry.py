"""Layer types by name."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from demitasse.ir.value import Value
from demitasse.support.errors import quoted, suggestion

Lower = Callable[..., Value | Sequence[Value]]
_Lower = TypeVar("_Lower", bound=Lower)

SOME = range(1, sys.maxsize)
_DATA_LAYERS = {"Data", "DummyData", "HDF5Data", "HDF5Output", "ImageData", "MemoryData", "Python", "WindowData"}


@dataclass(frozen=True)
class LayerType:
    lower: Lower
    bottoms: range
    tops: range
    shares_memory: bool  # Caffe allocates nothing for its tops


LAYER_TYPES: dict[str, LayerType] = {}


def layer_type(name: str, tops: range = range(1, 2), shares_memory: bool = False) -> Callable[[_Lower], _Lower]:
    """Register `function(layer, *bottoms)`, whose signature says how many bottoms the type takes.

    It returns every top that it can make; those that the prototxt does not name cost nothing.
    """

    def register(function: _Lower) -> _Lower:
        spec = inspect.getfullargspec(function)
        most = len(spec.args) - 1
        bottoms = range(most - len(spec.defaults or ()), sys.maxsize if spec.varargs else most + 1)
        LAYER_TYPES[name] = LayerType(function, bottoms, tops, shares_memory)
        return function

    return register


def unknown_type(name: str) -> str:
    if name in _DATA_LAYERS:
        return f"{name} layers are not supported; use the net's deploy prototxt, or put an Input layer in its place"
    return f"unknown layer type {quoted(name)}{suggestion(name, LAYER_TYPES)}"
