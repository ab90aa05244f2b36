"""Layer types and data sources of your own. See docs/custom-layers.md.

@extend.layer("Mish")
def mish(layer, x, *, beta: float = 1.0):
    return x * extend.tanh(extend.log(1 + extend.exp(beta * x)))
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_type_hints

from demitasse.compiler.data import SOURCE_TYPES, SourceType
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.registry import SOME, host_type, layer_type
from demitasse.ir import ops
from demitasse.ir.build import (
    aligned,
    arange,
    broadcast,
    ceil,
    clamp,
    concat,
    constant,
    equal,
    exp,
    floor,
    log,
    maximum,
    mean,
    minimum,
    narrow,
    pad,
    reduce,
    reshape,
    sigmoid,
    sqrt,
    stop,
    take_rows,
    tanh,
    total,
    transpose,
    where,
    with_gradient_of,
)
from demitasse.ir.value import Value
from demitasse.protos.custom import Filler, declare_block, given_settings
from demitasse.protos.schema import Message
from demitasse.runtime.data.function import FunctionLoader, Request
from demitasse.runtime.data.source import LoadedSource, Source
from demitasse.support.errors import Error, quoted

__all__ = [
    "Filler", "Layer", "Request", "Value", "aligned", "arange", "broadcast", "ceil", "clamp", "concat", "constant",
    "equal", "exp", "floor", "layer", "log", "maximum", "mean", "minimum", "narrow", "ops", "pad", "reduce", "reshape",
    "sigmoid", "source", "sqrt", "stop", "take_rows", "tanh", "total", "transpose", "where", "with_gradient_of",
]  # fmt: skip


_BUILT_IN = frozenset(LAYER_TYPES)


def layer[Function: Callable[..., Any]](
    name: str, *, block: str | None = None, loss: bool = False
) -> Callable[[Function], Function]:
    """Register `function(layer, *bottoms, **settings)`, which returns a top or a list of them, as a layer type.

    Its keyword-only arguments are the fields of `block`: by default `my_type_param` for the name "MyType".
    The first top of a `loss` has a loss weight of 1.
    """

    def register(function: Function) -> Function:
        settings = _settings_reader(name, block, function)

        def lower(layer: Layer, *bottoms: Value) -> Any:
            try:
                made = function(layer, *bottoms, **settings(layer.proto))
            except (TypeError, ValueError) as error:  # if over a size left to run time, it is tried again with numbers
                raise Error(f"{function.__name__} raised {error!r}") from error
            if not all(isinstance(top, Value) for top in (made if isinstance(made, tuple | list) else [made])):
                raise Error(f"{function.__name__} must return values, not {type(made).__name__}")
            return made

        layer_type(name, tops=range(0 if loss else 1, SOME.stop), is_loss=loss)(function)
        LAYER_TYPES[name] = replace(LAYER_TYPES[name], lower=lower)
        return function

    return register


def source[Function: Callable[..., Any]](name: str, *, block: str | None = None) -> Callable[[Function], Function]:
    """Register `function(request, **settings)`, which returns an array for each top, as a type of data layer."""

    def register(function: Function) -> Function:
        settings = _settings_reader(name, block, function)

        def open_source(proto: Message, place: str, training: bool, seed: int) -> Source:
            return LoadedSource(FunctionLoader(partial(function, **settings(proto)), proto, training, seed), place)

        host_type(name, bottoms=range(1), tops=SOME)
        SOURCE_TYPES[name] = SourceType(open_source)
        return function

    return register


def _settings_reader(name: str, block: str | None, function: Callable[..., Any]) -> Callable[[Message], dict[str, Any]]:
    """Declare the function's keyword-only arguments as a block. The result gives their values for one layer."""
    if name in _BUILT_IN:
        raise Error(f"{quoted(name)} is a built-in layer type; choose another name")
    spec = inspect.getfullargspec(function)
    if not spec.kwonlyargs:
        return lambda proto: {}
    block = block or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower() + "_param"
    defaults, annotations = spec.kwonlydefaults or {}, get_type_hints(function)
    extension = declare_block(block, {key: annotations.get(key, type(defaults.get(key))) for key in spec.kwonlyargs})

    def read(proto: Message) -> dict[str, Any]:
        given = given_settings(proto, extension)
        for key in spec.kwonlyargs:
            if key not in given and key not in defaults:
                raise Error(f"its {block} needs a value for {key}")
        return given

    return read
