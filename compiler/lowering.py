"""Turning a run of layers into a graph of operations, checking every shape on the way."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.layers.context import MOST_AXES, MOST_ELEMENTS, Effects, Layer
from demitasse.compiler.parameters import Parameters
from demitasse.ir import ops
from demitasse.ir.build import stop
from demitasse.ir.graph import Graph, Origins, Rewriting, new_values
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
    has_gradients: bool = False

    @property
    def outputs(self) -> dict[str, Shape]:
        return {result.op.name: result.shape for result in self.graph.results if isinstance(result.op, ops.Output)}


class Trace:
    """Layers lowered one after another."""

    def __init__(
        self, net: NetDefinition, parameters: Parameters, inputs: Mapping[str, Shape], effects: Effects | None = None
    ) -> None:
        self.net, self.parameters, self.inputs, self.effects = net, parameters, dict(inputs), effects or Effects()
        self.blobs = {name: ops.Input(shape, name)() for name, shape in inputs.items()}
        self.origins: dict[Value, Origins] = dict.fromkeys(self.blobs.values(), frozenset())
        for name, value in self.blobs.items():
            _check_limits(value, f"{net.path}: input {quoted(name)}")
        self._caffe_floats = sum(hint(value.count) for value in self.blobs.values())

    def add(self, position: int, takes_gradient: Sequence[bool] | None = None) -> list[Value]:
        """Lower one layer, and return its tops. Gradients reach all of its bottoms, or those that `takes_gradient`."""
        definition = self.net.layers[position]
        if definition.on_host:
            return [self.blobs[top] for top in definition.tops if top in self.blobs]  # an unneeded input is absent
        bottoms = [self.blobs[name] for name in definition.bottoms]
        if takes_gradient is not None:
            bottoms = [x if takes else stop(x) for x, takes in zip(bottoms, takes_gradient, strict=True)]
        layer = Layer(definition.proto, definition.place, definition.training, position, self.parameters, self.effects)
        try:
            tops = _tops(layer, bottoms)[: len(definition.tops)]
        except Error as error:
            named = zip(definition.proto.bottom, bottoms, strict=True)
            shapes = ", ".join(f"{quoted(name)} is {shape_text(hints(value.shape))}" for name, value in named)
            raise Error(f"{definition.place}: {error}" + f" (bottom {shapes})" * bool(shapes)) from None
        self.record([*tops, *layer.assigned], position)
        self.blobs.update(zip(definition.tops, tops, strict=True))
        if not LAYER_TYPES[definition.proto.type].shares_memory:
            self._caffe_floats += sum(
                hint(self.blobs[top].count) for top in set(definition.tops) - set(definition.bottoms)
            )
        return tops

    def record(self, values: Iterable[Value], *positions: int) -> None:
        """Have these values computed next."""
        self.origins.update(dict.fromkeys(new_values(values, self.origins), frozenset(positions)))

    def finish(
        self, outputs: Mapping[str, Value], assignments: Mapping[Value, Value], has_gradients: bool = False
    ) -> Lowered:
        self.record([*outputs.values(), *assignments.values()])
        results = [ops.Output(name)(value) for name, value in outputs.items()]
        results += [ops.Assign()(target, value) for target, value in assignments.items()]
        graph = Graph(results, self.origins).rewrite(_drop_surrogate).without_dead()
        return Lowered(graph, self.inputs, tuple(self.effects.guards), self.blobs, self._caffe_floats, has_gradients)


def _drop_surrogate(value: Value, rewriting: Rewriting) -> Value | None:
    return value.inputs[0] if isinstance(value.op, ops.Surrogate) else None


def lower(
    net: NetDefinition,
    parameters: Parameters,
    inputs: Mapping[str, Shape],
    outputs: Iterable[str],
    positions: Iterable[int] | None = None,
) -> Lowered:
    """The forward pass of the layers at `positions` (by default all), given the shapes of the blobs that they read."""
    trace = Trace(net, parameters, inputs)
    for position in range(len(net.layers)) if positions is None else positions:
        trace.add(position)
    return trace.finish({name: trace.blobs[name] for name in outputs}, trace.effects.assignments)


def _tops(layer: Layer, bottoms: list[Value]) -> list[Value]:
    made = LAYER_TYPES[layer.proto.type].lower(layer, *bottoms)
    tops = [made] if isinstance(made, Value) else list(made)
    if len(layer.proto.top) > len(tops):
        raise Error(f"it has {len(layer.proto.top)} tops but makes {len(tops)}")
    if len(layer.proto.param) > layer.parameter_count:
        raise Error(f"it has {len(layer.proto.param)} param blocks but only {layer.parameter_count} blobs")
    for top in tops:
        _check_limits(top, "its top")
    return tops


def _check_limits(blob: Value, subject: str) -> None:
    if blob.rank > MOST_AXES:
        raise Error(f"{subject} has {blob.rank} axes; the limit is {MOST_AXES}")
    sizes = hints(blob.shape)
    if min(sizes, default=0) < 0:
        raise Error(f"{subject} cannot have shape {shape_text(sizes)}")
    if math.prod(filter(None, sizes)) > MOST_ELEMENTS:
        raise Error(f"{subject} cannot have shape {shape_text(sizes)}, which is more than {MOST_ELEMENTS:,} elements")
