"""Layer types by name."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from demitasse.ir.value import Value
from demitasse.protos.custom import ADVICE
from demitasse.support.errors import quoted, suggestion

Lower = Callable[..., Value | Sequence[Value]]

SOME = range(1, sys.maxsize)


@dataclass(frozen=True)
class LayerType:
    lower: Lower
    bottoms: range
    tops: range
    shares_memory: bool  # Caffe allocates nothing for its tops
    is_loss: bool = False  # its first top has a loss weight of 1 unless it says otherwise
    on_host: bool = False  # Python runs it, between programs


LAYER_TYPES: dict[str, LayerType] = {}


def layer_type[Function: Lower](
    name: str, tops: range = range(1, 2), shares_memory: bool = False, is_loss: bool = False
) -> Callable[[Function], Function]:
    """Register `function(layer, *bottoms)`, whose signature says how many bottoms the type takes.

    It returns every top that it can make; those that the prototxt does not name cost nothing.
    """

    def register(function: Function) -> Function:
        spec = inspect.getfullargspec(function)
        most = len(spec.args) - 1
        bottoms = range(most - len(spec.defaults or ()), sys.maxsize if spec.varargs else most + 1)
        LAYER_TYPES[name] = LayerType(function, bottoms, tops, shares_memory, is_loss)
        return function

    return register


def host_type(name: str, bottoms: range, tops: range) -> None:
    """Register a type that is not compiled. To a program, its tops are inputs."""
    LAYER_TYPES[name] = LayerType(lambda layer, *bottoms: [], bottoms, tops, shares_memory=False, on_host=True)


def unknown_type(name: str) -> str:
    is_new = name.casefold() not in map(str.casefold, LAYER_TYPES)
    return f"unknown layer type {quoted(name)}{suggestion(name, LAYER_TYPES)}" + f" ({ADVICE})" * is_new
