"""Turning a run of layers into a graph of operations, checking every shape on the way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.layers.context import MOST_ELEMENTS, Effects, Layer
from demitasse.compiler.parameters import Parameters
from demitasse.ir import ops
from demitasse.ir.graph import Graph, Origins, new_values
from demitasse.ir.value import Value
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import Guard, Shape, hint, hints, shape_text


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    inputs: dict[str, Shape]
    guards: tuple[Guard, ...]
    blobs: dict[str, Value]  # the last value of each
    caffe_floats: int  # what Caffe allocates for these layers' tops


def lower(
    net: NetDefinition,
    parameters: Parameters,
    inputs: Mapping[str, Shape],
    outputs: Iterable[str],
    positions: Iterable[int] | None = None,
) -> Lowered:
    """Lower the layers at `positions` (by default all), given the shapes of the blobs that they read."""
    blobs = {name: ops.Input(shape, name)() for name, shape in inputs.items()}
    origins: dict[Value, Origins] = dict.fromkeys(blobs.values(), frozenset())
    for name, value in blobs.items():
        if min(hints(value.shape), default=0) < 0 or hint(value.count) > MOST_ELEMENTS:
            raise Error(f"{net.path}: input {quoted(name)} cannot have shape {shape_text(hints(value.shape))}")
    effects = Effects()
    caffe_floats = sum(hint(value.count) for value in blobs.values())
    for position in range(len(net.layers)) if positions is None else positions:
        definition = net.layers[position]
        if definition.proto.type == "Input":
            continue
        bottoms = [blobs[name] for name in definition.bottoms]
        layer = Layer(definition.proto, definition.place, definition.training, position, parameters, effects)
        try:
            tops = _tops(layer, bottoms)
        except Error as error:
            named = zip(definition.proto.bottom, bottoms, strict=True)
            shapes = ", ".join(f"{quoted(name)} is {shape_text(hints(value.shape))}" for name, value in named)
            raise Error(f"{definition.place}: {error}" + f" (bottom {shapes})" * bool(shapes)) from None
        origins.update(dict.fromkeys(new_values([*tops, *layer.assigned], origins), frozenset([position])))
        blobs.update(zip(definition.tops, tops, strict=False))
        if not LAYER_TYPES[definition.proto.type].shares_memory:
            caffe_floats += sum(hint(blobs[top].count) for top in definition.tops if top not in definition.bottoms)
    results = [ops.Output(name)(blobs[name]) for name in outputs]
    results += [ops.Assign()(target, value) for target, value in effects.assignments.items()]
    graph = Graph(results, origins).without_dead()
    return Lowered(graph, dict(inputs), tuple(effects.guards), blobs, caffe_floats)


def _tops(layer: Layer, bottoms: list[Value]) -> list[Value]:
    made = LAYER_TYPES[layer.proto.type].lower(layer, *bottoms)
    tops = [made] if isinstance(made, Value) else list(made)
    if len(layer.proto.top) > len(tops):
        raise Error(f"it has {len(layer.proto.top)} tops but makes {len(tops)}")
    if len(layer.proto.param) > layer.parameter_count:
        raise Error(f"it has {len(layer.proto.param)} param blocks but only {layer.parameter_count} blobs")
    for top in tops:
        if hint(top.count) > MOST_ELEMENTS:
            raise Error(f"its top of shape {shape_text(hints(top.shape))} has more than {MOST_ELEMENTS:,} elements")
    return tops
