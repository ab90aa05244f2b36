"""Everything that one net holds: blobs, diffs, parameters, state, and the layers that Python runs."""

from collections.abc import Mapping

import numpy as np

from demitasse.caffe.hosts import Host, PythonHost, SinkHost, SourceHost
from demitasse.caffe.memory import Blob
from demitasse.compiler.definition import LayerDefinition, NetDefinition
from demitasse.compiler.lowering import Trace
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.training import diff_name
from demitasse.ir import ops
from demitasse.ir.graph import new_values
from demitasse.runtime.memory import Memory
from demitasse.runtime.native import Array
from demitasse.runtime.state import initial_state
from demitasse.support.sizes import hints


class Store:
    def __init__(self, net: NetDefinition, generator: np.random.Generator) -> None:
        self.net, self.table, self._generator = net, Parameters(), generator
        self._data_seed = int(generator.integers(2**63))  # one for all, so that paired databases shuffle alike
        self.blobs: dict[str, Memory] = {}
        self.diffs: dict[str, Memory] = {}
        self.parameters: dict[str, Memory] = {}
        self.hosts: dict[int, Host] = {}
        # By the names that programs know them by: parameters, their diffs, solver history, and what layers carry over.
        self.arrays = initial_state({}, (), int(generator.integers(2**23)))
        self.carried: dict[str, None] = {}  # those that a forward pass reads and may change
        self.recalled: dict[str, None] = {}  # of those, the ones that its blobs depend on
        self.loss_weights = {
            t: w for layer in net.layers for t, w in zip(layer.tops, layer.loss_weights, strict=False) if w
        }
        for position, layer in enumerate(net.layers):
            for top in layer.tops:
                # The branches of an inserted Split are one memory, with a diff each.
                self.blobs.setdefault(top, self.blobs[layer.bottoms[0]] if layer.inserted else Memory(top))
                self.diffs.setdefault(top, Memory(top, fill=self.loss_weights.get(top, 0)))
            if layer.on_host:
                self.hosts[position] = self._set_up(position, layer)
            else:
                self._shape_tops(position)

    def _set_up(self, position: int, layer: LayerDefinition) -> Host:
        bottoms, tops = ([self.blobs[name] for name in names] for names in (layer.bottoms, layer.tops))
        if layer.proto.type == "Input":
            for top, shape in self.net.input_shapes({}).items():
                if top in layer.tops:
                    Blob(self.blobs[top], self.diffs[top]).reshape(*shape)
            return Host()
        if layer.proto.type == "HDF5Output":
            return SinkHost(layer, bottoms)
        if layer.proto.type != "Python":
            return SourceHost(layer, tops, self._data_seed)
        host = PythonHost(
            layer, *([Blob(self.blobs[n], self.diffs[n]) for n in names] for names in (layer.bottoms, layer.tops))
        )
        for index, blob in enumerate(host.blobs):
            key = self.table.declare(position, layer.proto, index, blob.shape, 0.0).key
            blob._memory = self.parameters.setdefault(key, blob._memory)
            blob._diff = self.arrays.memories.setdefault(diff_name(key), blob._diff.reshape(blob.shape))
        return host

    def _shape_tops(self, position: int) -> None:
        layer = self.net.layers[position]
        if not layer.inserted:
            trace = Trace(self.net, self.table, {name: self.blobs[name].shape for name in layer.bottoms})
            for name, top in zip(layer.tops, tops := trace.add(position), strict=True):
                self.blobs[name].reshape(hints(top.shape))
            for names, values in (self.carried, trace.effects.sources.values()), (self.recalled, new_values(tops, ())):
                names.update({value.op.name: None for value in values if isinstance(value.op, ops.State)})

    def reshape(self) -> None:
        """Have every blob follow the inputs' shapes."""
        for position in range(len(self.net.layers)):
            if position in self.hosts:
                self.hosts[position].reshape()
            else:
                self._shape_tops(position)

    def fill(self, loaded: Mapping[str, Array], shared: Mapping[str, Memory]) -> None:
        """Give each parameter its first values: another net's memory, a file's values, or its filler's."""
        for key, parameter in self.table.by_key.items():
            if key in shared:
                self.share(key, shared[key])
            elif key in self.parameters:  # a Python layer made it
                self.arrays.memories[key] = self.parameters[key]
                self.arrays[key][...] = loaded.get(key, self.arrays[key])
            else:
                self.share(
                    key,
                    Memory(
                        key,
                        loaded[key].reshape(parameter.shape) if key in loaded else parameter.initial(self._generator),
                    ),
                )

    def share(self, key: str, memory: Memory) -> None:
        for host in self.hosts.values():
            for blob in host.blobs:
                if blob._memory is self.parameters.get(key):
                    blob._memory = memory
        self.parameters[key] = self.arrays.memories[key] = memory

    def loss(self) -> float:
        return sum(weight * float(self.blobs[name].read().sum()) for name, weight in self.loss_weights.items())

    @property
    def sources(self) -> list[SourceHost]:
        return [host for host in self.hosts.values() if isinstance(host, SourceHost)]
