"""What `demitasse.compile` makes of a net with Python layers: fused programs, with those layers called between them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from demitasse.caffe.hosts import Host
from demitasse.caffe.stages import run_into
from demitasse.caffe.store import Store
from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, Trace, lower
from demitasse.compiler.options import Options
from demitasse.compiler.stretches import Stretch, cut
from demitasse.compiler.variants import Variants
from demitasse.ir import ops
from demitasse.net import Net, as_floats
from demitasse.protos.matching import match_all_weights, unmatched_layers
from demitasse.protos.weights import read_weights
from demitasse.runtime.executor import Binding, Shapes
from demitasse.runtime.memory import NamedArrays
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.runtime.plan_file import Stored
from demitasse.runtime.session import Session
from demitasse.support.errors import Error
from demitasse.support.files import StrPath


class _Pieces:
    """A `demitasse.net.Origin` that has no one program to bind or save."""

    def __init__(self, net: NetDefinition, options: Options, outputs: list[str], weights: StrPath | None) -> None:
        self.path: StrPath = net.path
        self.threads, self.inputs, self.outputs = options.threads, net.input_shapes({}), outputs
        self.gpu: int | None = None  # Python layers need their blobs on the host
        self.pixel_inputs: Sequence[str] = ()
        self.ignored_inputs: Sequence[str] = net.ignored_inputs
        self.sources: Sequence[StrPath | None] = [net.path, weights]
        self._store = store = Store(net, np.random.default_rng(0))
        self._compiler = Compiler(net, store.table, options)
        self._first_shapes = {name: memory.shape for name, memory in store.blobs.items()}
        found = store.table.written | {key: memory.array for key, memory in store.parameters.items()}
        if weights is not None:
            found = match_all_weights(store.table.slots, read_weights(weights), str(weights), found)
        self._has_weights = not unmatched_layers(store.table.slots, found)
        if self._has_weights:
            store.fill(found, {})
        self._steps: list[Host | Variants] = [
            self._program(step) if isinstance(step, Stretch) else store.hosts[step]
            for step in cut(net, range(len(net.layers)), store.hosts, outputs)
        ]

    def _program(self, stretch: Stretch) -> Variants:
        store = self._store
        lowering = partial(lower, store.net, store.table, outputs=stretch.outputs, positions=stretch.positions)
        return Variants(self._compiler, store.arrays.memories, stretch.inputs, lowering)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if not self._has_weights:
            raise Error(f"{self.path}: it was compiled without weights, so it cannot run; give them with weights=")
        blobs = self._store.blobs
        for name, array in inputs.items():
            blobs[name].reshape(array.shape).array[...] = array
        for step in self._steps:
            if isinstance(step, Host):
                step.forward()
            else:
                run_into(step, blobs, self._store.arrays)
        return {name: blobs[name].array.copy() for name in self.outputs}

    def _as_one_program(self) -> Lowered:
        """The compiled layers, with what Python layers read as further outputs and what they make as inputs."""
        net = self._store.net
        trace, outputs = Trace(net, self._store.table, self.inputs), {}
        for position, layer in enumerate(net.layers):
            if layer.proto.type != "Python":
                trace.add(position)
                continue
            outputs.update({f"{name} to Python layer {layer.proto.name}": trace.blobs[name] for name in layer.bottoms})
            for top in layer.tops:
                name, shape = f"{top} from Python layer {layer.proto.name}", self._first_shapes[top]
                trace.inputs[name], trace.blobs[top] = shape, ops.Input(shape, name)()
                trace.record([trace.blobs[top]])
        outputs.update({name: trace.blobs[name] for name in self.outputs})
        computed = {name: value for name, value in outputs.items() if not isinstance(value.op, ops.Input)}
        return trace.finish(computed, trace.effects.assignments)

    @cached_property
    def _draft(self) -> Plan:
        return self._compiler.generate(self._as_one_program())

    def describe(self) -> Plan:
        return self._draft

    def bind(self, shapes: Shapes) -> tuple[Session, Binding]:
        raise self._refusal()

    def export(self, state: Mapping[str, Array], with_code: bool = True) -> Stored:
        raise self._refusal()

    def _refusal(self) -> Error:
        place = next(layer.place for layer in self._store.net.layers if layer.proto.type == "Python")
        return Error(
            f"{place}: a plan cannot hold Python; run the prototxt itself (demitasse run --allow-python), "
            "or leave this layer out with --outputs (outputs=)"
        )


class PythonNet(Net):
    def __init__(self, net: NetDefinition, options: Options, outputs: list[str], weights: StrPath | None) -> None:
        self._pieces = _Pieces(net, options, outputs, weights)
        super().__init__(self._pieces, NamedArrays())

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        inputs = {name: as_floats(name, array) for name, array in self._by_name(arrays, named).items()}
        with self._lock:
            return self._pieces.run(inputs)
