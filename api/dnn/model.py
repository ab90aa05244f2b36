"""A Caffe net as OpenCV sees it: layers numbered from 1, with names of their own, none of them in place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from demitasse.compiler.definition import NetDefinition, define
from demitasse.compiler.layers import LAYER_TYPES, unknown_type
from demitasse.compiler.lowering import Trace
from demitasse.compiler.parameters import Parameters
from demitasse.dnn.custom import CustomLayer, registered_classes
from demitasse.dnn.layer import Layer
from demitasse.protos.custom import load_plugins
from demitasse.protos.matching import Slots, match_all_weights
from demitasse.protos.text import NetFile
from demitasse.protos.weights import StoredBlob, StoredLayers
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, printable
from demitasse.support.sizes import hints


class Model:
    def __init__(self, file: NetFile, stored: StoredLayers, weights_path: str) -> None:
        self._weights_path = weights_path
        self.watchers: list[Callable[[], object]] = []  # told when a script assigns weights
        net, types = _define(file)
        self.net = _without_overwriting(net)
        namesakes: dict[str, list[dict[int, StoredBlob]]] = defaultdict(list)
        for name, blobs in stored:
            namesakes[name].append(blobs)
        self.layers: dict[int, Layer] = {}  # by position in the net
        self.own_names: list[str] = []  # OpenCV 4.14 names a Convolution after its top, but scripts use both
        seen: Counter[str] = Counter()
        taken = {layer.proto.name for layer in net.layers}
        for position, layer in enumerate(self.net.layers):
            if layer.bottoms or not layer.on_host:
                name, kind = layer.proto.name, types[position]
                candidates = namesakes[name][: seen[name] + 1] or [{}]
                unique = f"{name}_{seen[name]}" if seen[name] else name
                self.own_names.append(unique)
                if kind == "Convolution" and layer.proto.top[0] not in taken:
                    unique = layer.proto.top[0]
                    taken.add(unique)
                self.layers[position] = Layer(unique, kind, candidates[-1], self._changed)
                seen[name] += 1

    def _changed(self) -> None:
        vars(self).pop("custom", None)
        for watcher in self.watchers:
            watcher()

    @cached_property
    def custom(self) -> dict[int, CustomLayer]:
        """Looked up on first use, because scripts also register their classes after reading the net."""
        classes = registered_classes(layer.type for layer in self.layers.values())
        return {
            position: CustomLayer(classes[layer.type], self.net.layers[position], layer.blobs)
            for position, layer in self.layers.items()
            if layer.type in classes
        }

    def needed_for(self, blobs: Sequence[str]) -> list[int]:
        """The positions of the layers that these blobs depend on, which must all be able to run."""
        needed = set(map(id, self.net.needed_for(blobs).layers))
        positions = [position for position in self.layers if id(self.net.layers[position]) in needed]
        for position in positions:
            definition, kind = self.net.layers[position], self.layers[position].type
            if definition.on_host and position not in self.custom:
                cause = "only demitasse.caffe runs this layer" if kind in LAYER_TYPES else unknown_type(kind)
                raise Error(f"{definition.place}: {cause}; or give it a class with registerLayer")
        return positions

    def blob_shapes(self, inputs: Sequence[tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Every blob's shape, given the inputs'. A size that the data decides is the most that it can be."""
        shapes, parameters = dict(zip(self.net.fed, inputs, strict=True)), Parameters()
        for position in self.needed_for(self.net.blobs):
            layer = self.net.layers[position]
            if position in self.custom:
                tops = self.custom[position].top_shapes([shapes[name] for name in layer.bottoms])
            else:
                trace = Trace(self.net, parameters, {name: shapes[name] for name in layer.bottoms})
                tops = [hints(top.shape) for top in trace.add(position)]
            shapes.update(zip(layer.tops, tops, strict=False))
        return shapes

    def weights(self, wanted: dict[int, Slots], written: dict[str, Array]) -> dict[str, Array]:
        """The arrays for the parameters of the layers at these positions, given those that the prototxt spells out."""
        stored = [(slots.layer, self.layers[position]._fitted(slots)) for position, slots in wanted.items()]
        return match_all_weights(list(wanted.values()), stored, self._weights_path, written)


def _define(file: NetFile) -> tuple[NetDefinition, list[str]]:
    """The net, and its layers' types. An unknown one passes as "Python", since a script may yet register its class."""
    protos = list(file.net.layer)  # held, so that each stays one object
    types = {id(proto): proto.type for proto in protos}
    for proto in protos:
        if proto.type not in LAYER_TYPES:
            load_plugins()
        if proto.type not in LAYER_TYPES:
            proto.type = "Python"
    net = define(file)
    kinds = [types.get(id(layer.proto), layer.proto.type) for layer in net.layers]
    layers = (
        replace(layer, place=layer.place.removesuffix("(Python)") + f"({printable(kind)})")
        if layer.proto.type != kind
        else layer
        for layer, kind in zip(net.layers, kinds, strict=True)
    )
    return replace(net, layers=tuple(layers)), kinds


def _without_overwriting(net: NetDefinition) -> NetDefinition:
    """Each layer can be asked for its result, also if the next one works in place."""
    latest: dict[str, str] = {}
    taken, layers = set(net.blobs), []
    for layer in net.layers:
        bottoms = tuple(latest[name] for name in layer.bottoms)
        for top in layer.tops:
            name = top
            while top in latest and name in taken:
                name += "'"
            latest[top] = name
            taken.add(name)
        layers.append(replace(layer, bottoms=bottoms, tops=tuple(latest[name] for name in layer.tops)))
    return replace(net, layers=tuple(layers))
