"""A net as one phase, stage and level see it, checked to be a DAG of known layers."""

import copy
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from demitasse.compiler.layers import LAYER_TYPES, unknown_type
from demitasse.protos.custom import load_plugins
from demitasse.protos.python_layers import built_in
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.text import NetFile
from demitasse.support.errors import Error, listed, printable, quoted, suggestion


@dataclass(frozen=True)
class LayerDefinition:
    proto: Message
    place: str  # how errors introduce the layer
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    training: bool
    loss_weights: tuple[float, ...] = ()  # one for each top, or none
    inserted: bool = False

    @property
    def on_host(self) -> bool:
        return LAYER_TYPES[self.proto.type].on_host


@dataclass(frozen=True)
class NetDefinition:
    path: str
    name: str
    layers: tuple[LayerDefinition, ...]
    inputs: dict[str, tuple[int, ...] | None]  # with the shapes that the file declares
    force_backward: bool = False
    ignored_inputs: tuple[str, ...] = ()

    @property
    def blobs(self) -> list[str]:
        return list(dict.fromkeys(top for layer in self.layers for top in layer.tops))

    @property
    def outputs(self) -> list[str]:
        """The blobs that no layer reads last, sorted as Caffe sorts them."""
        unread: set[str] = set()
        for layer in self.layers:
            unread = unread.difference(layer.bottoms).union(layer.proto.top)
        return sorted(unread)

    @property
    def fed(self) -> list[str]:
        """The blobs that come from the caller or a data source, and so are a whole-net program's inputs."""
        return [top for layer in self.layers if layer.on_host and not layer.bottoms for top in layer.tops]

    @property
    def results(self) -> list[str]:
        """The outputs or, in a net that silences them all, what it silences."""
        silenced = [name for layer in self.layers if layer.proto.type == "Silence" for name in layer.bottoms]
        return self.outputs or list(dict.fromkeys(silenced))

    def needed_for(self, blobs: Sequence[str]) -> "NetDefinition":
        """The net without the layers and inputs that these blobs do not depend on."""
        for name in blobs:
            if name not in self.blobs:
                raise Error(f"{self.path}: there is no blob {quoted(name)}{suggestion(name, self.blobs)}")
        needed, layers = set(blobs), []
        for layer in reversed(self.layers):
            if not needed.isdisjoint(layer.tops):
                needed.update(layer.bottoms)
                layers.append(layer)
        inputs = {name: shape for name, shape in self.inputs.items() if name in needed}
        ignored = tuple(name for name in self.inputs if name not in needed)
        return replace(self, layers=tuple(layers[::-1]), inputs=inputs, ignored_inputs=ignored)

    def input_shapes(self, given: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """The declared shapes, except where others are given."""
        for name in given:
            if name not in (*self.inputs, *self.ignored_inputs):
                hint = suggestion(name, self.inputs) or f"; it has {listed(self.inputs)}"
                raise Error(f"{self.path}: there is no input {quoted(name)}{hint}")
        shapes = {}
        for name, declared in self.inputs.items():
            if (shape := given.get(name, declared)) is None:
                raise Error(f"{self.path}: input {quoted(name)} declares no shape; give it one")
            try:
                shapes[name] = tuple(map(operator.index, shape))
            except TypeError:
                raise Error(f"the shape of input {quoted(name)} must be whole numbers, not {shape!r}") from None
        return shapes


def add_to_state(state: Message, stages: Sequence[str], level: int | None) -> None:
    try:
        state.MergeFrom(type(state)(stage=[stages] if isinstance(stages, str) else stages, level=level))
    except (TypeError, ValueError):
        raise Error(f"stages must be names and the level a whole number of 32 bits, not {stages} and {level}") from None


def define(file: NetFile, phase: str = "TEST", stages: Sequence[str] = (), level: int | None = None) -> NetDefinition:
    state = copy.deepcopy(file.net.state)
    state.MergeFrom(type(state)(phase=phase))
    add_to_state(state, stages, level)
    layers: list[LayerDefinition] = []
    left_out: list[LayerDefinition] = []
    for proto, line in zip(file.net.layer, file.lines, strict=True):
        place = f"{file.path}:{line}: layer {quoted(proto.name)} ({printable(proto.type)})"
        training = (enum_name(proto, "phase") if proto.HasField("phase") else phase) == "TRAIN"
        layer = LayerDefinition(built_in(proto, training), place, tuple(proto.bottom), tuple(proto.top), training)
        (layers if _is_included(layer, state) else left_out).append(layer)
    if not layers:
        raise Error(f"{file.path}: its include and exclude rules leave no layer in phase {phase}")
    for layer in layers:
        _check_type(layer)
    _check_connections(layers, left_out)
    layers = [_with_loss(layer, position) for position, layer in enumerate(layers)]
    inputs = {name: shape for layer in layers if layer.proto.type == "Input" for name, shape in _declared(layer)}
    return NetDefinition(file.path, file.net.name, tuple(layers), inputs, file.net.force_backward)


def _with_loss(layer: LayerDefinition, position: int) -> LayerDefinition:
    if not LAYER_TYPES[layer.proto.type].is_loss:
        return replace(layer, loss_weights=tuple(layer.proto.loss_weight)[: len(layer.tops)])
    tops = layer.tops or (f"(automatic {position})",)
    return replace(layer, tops=tops, loss_weights=tuple(layer.proto.loss_weight) or (1, *[0] * (len(tops) - 1)))


def _is_included(layer: LayerDefinition, state: Message) -> bool:
    def holds(rule: Message) -> bool:
        return (
            not (rule.HasField("phase") and rule.phase != state.phase)
            and not (rule.HasField("min_level") and state.level < rule.min_level)
            and not (rule.HasField("max_level") and state.level > rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and set(rule.not_stage).isdisjoint(state.stage)
        )

    if layer.proto.include and layer.proto.exclude:
        raise Error(f"{layer.place}: it has both include and exclude rules; keep one kind")
    return any(map(holds, layer.proto.include)) if layer.proto.include else not any(map(holds, layer.proto.exclude))


def _check_type(layer: LayerDefinition) -> None:
    if layer.proto.type not in LAYER_TYPES:
        load_plugins()
    kind = LAYER_TYPES.get(layer.proto.type)
    if kind is None:
        raise Error(f"{layer.place}: {unknown_type(layer.proto.type)}")
    for what, count, allowed in (("bottom", len(layer.bottoms), kind.bottoms), ("top", len(layer.tops), kind.tops)):
        if count not in allowed:
            least, most = allowed[0], allowed[-1]
            takes = least if least == most else f"at least {least}" if count < least else f"at most {most}"
            raise Error(f"{layer.place}: it has {count} {what}{'s' * (count != 1)} but takes {takes}")
    for field, wanted in (("loss_weight", max(len(layer.tops), 1)), ("propagate_down", len(layer.bottoms))):
        if (count := len(getattr(layer.proto, field))) not in (0, wanted):
            raise Error(f"{layer.place}: it has {count} {field} values but needs none or {wanted}")


def _check_connections(layers: list[LayerDefinition], left_out: list[LayerDefinition]) -> None:
    made: dict[str, LayerDefinition] = {}
    for position, layer in enumerate(layers):
        for bottom in layer.bottoms:
            if bottom not in made:
                cause = suggestion(bottom, made)
                for others, reason in (
                    (left_out, "is left out of this phase"),
                    (layers[position + 1 :], "comes later"),
                ):
                    for other in others[::-1]:
                        if bottom in other.tops and bottom not in other.bottoms:
                            cause = f"; layer {quoted(other.proto.name)} does, but it {reason}"
                raise Error(f"{layer.place}: no earlier layer makes its bottom {quoted(bottom)}{cause}")
        for index, top in enumerate(layer.tops):
            if top in made and layer.bottoms[index : index + 1] != (top,):
                maker = quoted(made[top].proto.name)
                raise Error(f"{layer.place}: its top {quoted(top)} is already made by layer {maker}; rename one")
            made[top] = layer


def _declared(layer: LayerDefinition) -> list[tuple[str, tuple[int, ...] | None]]:
    shapes: list[tuple[int, ...] | None] = [tuple(shape.dim) for shape in layer.proto.input_param.shape]
    if len(shapes) not in (0, 1, len(layer.tops)):
        raise Error(f"{layer.place}: it has {len(shapes)} shapes for {len(layer.tops)} tops; give one, or one each")
    return list(zip(layer.tops, (shapes or [None]) * len(layer.tops), strict=False))


def with_splits(net: NetDefinition) -> NetDefinition:
    """The net with the Split layers that Caffe inserts wherever a blob has several uses. Scripts see their names."""
    latest: dict[str, tuple[int, int]] = {}
    uses: Counter[tuple[int, int]] = Counter()
    sources = []
    weighted: set[tuple[int, int]] = set()
    for position, layer in enumerate(net.layers):
        sources.append([latest[bottom] for bottom in layer.bottoms])
        uses.update(sources[-1])
        latest.update({top: (position, index) for index, top in enumerate(layer.tops)})
        weighted.update((position, index) for index, weight in enumerate(layer.proto.loss_weight) if weight)
    uses.update(weighted)
    layers = []
    branches: dict[tuple[int, int], list[str]] = {}
    for position, layer in enumerate(net.layers):
        pairs = zip(sources[position], layer.bottoms, strict=True)
        bottoms = tuple(branches[source].pop(0) if source in branches else bottom for source, bottom in pairs)
        # A top's loss weight moves to the first branch of its Split.
        weights = (
            0 if (position, i) in weighted and uses[position, i] > 1 else w for i, w in enumerate(layer.loss_weights)
        )
        layers.append(replace(layer, bottoms=bottoms, loss_weights=tuple(weights)))
        for index, top in enumerate(layer.tops):
            if uses[position, index] > 1:
                name = f"{top}_{layer.proto.name}_{index}_split"
                tops = [f"{name}_{branch}" for branch in range(uses[position, index])]
                proto = type(layer.proto)(name=name, type="Split", bottom=[top], top=tops)
                moved = (layer.loss_weights[index], *[0] * (len(tops) - 1)) if (position, index) in weighted else ()
                layers.append(LayerDefinition(proto, layer.place, (top,), tuple(tops), layer.training, moved, True))
                branches[position, index] = tops[bool(moved) :]
    return replace(net, layers=tuple(layers))
