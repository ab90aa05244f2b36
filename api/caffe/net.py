"""pycaffe's Net."""

import warnings
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demitasse.caffe.batches import copy_batch, in_batches
from demitasse.caffe.blob import NetBlob, ParameterBlob
from demitasse.caffe.engine import Engine
from demitasse.caffe.hosts import PythonHost
from demitasse.caffe.memory import Blob
from demitasse.caffe.nccl import NCCL
from demitasse.caffe.settings import current_device, new_generator
from demitasse.caffe.store import Store
from demitasse.compiler.definition import NetDefinition, define, with_splits
from demitasse.compiler.driver import Compiler
from demitasse.compiler.options import Options, choose_options
from demitasse.protos.matching import match_weights, unmatched_layers
from demitasse.protos.text import read_net
from demitasse.protos.weights import StoredBlob, read_weights, write_hdf5_weights, write_weights
from demitasse.runtime.memory import Memory
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.files import StrPath, refuse_overwriting

TRAIN, TEST = 0, 1


@dataclass(frozen=True)
class LayerView:
    type: str
    blobs: list[Blob]


class Net:
    """`Net(prototxt, phase, level=0, stages=None, weights=None)`, or the older `Net(prototxt, weights, phase)`."""

    def __init__(self, network_file: StrPath, *arguments: Any, **options: Any) -> None:
        names: tuple[str, ...] = ("phase", "level", "stages", "weights")
        if arguments and not isinstance(arguments[0], int | np.integer):
            names = ("weights", "phase")
        self._create(network_file, **dict(zip(names, arguments, strict=False)), **options)

    def _create(
        self,
        network_file: StrPath,
        phase: int | None = None,
        level: int = 0,
        stages: Sequence[str] | None = None,
        weights: StrPath | None = None,
    ) -> None:
        if phase not in (TRAIN, TEST):
            raise Error(f"phase is {phase!r} but must be caffe.TRAIN or caffe.TEST")
        definition = define(read_net(network_file), "TEST" if phase else "TRAIN", stages or (), level)
        self._build(definition, new_generator(), choose_options(device=current_device()), current_device(), weights)

    @classmethod
    def _of(
        cls,
        definition: NetDefinition,
        generator: np.random.Generator,
        options: Options,
        mode: str | None = None,
        donor: "Net | None" = None,
    ) -> "Net":
        """A solver's net, which shares the `donor`'s weights. Without a `mode` it stays on its device."""
        net = cls.__new__(cls)
        net._build(definition, generator, options, mode, donor=donor)
        return net

    def _build(
        self,
        definition: NetDefinition,
        generator: np.random.Generator,
        options: Options,
        mode: str | None,
        weights: StrPath | None = None,
        donor: "Net | None" = None,
    ) -> None:
        self._definition = net = with_splits(definition)
        self._store = store = Store(net, generator)
        self._warned = False
        store.fill({} if weights is None else self._read(weights), self._matching(donor) if donor else {})
        self._engine = engine = Engine(Compiler(net, store.table, options), store, mode)
        if donor:
            self.share_with(donor)

        self.name, self.inputs, self.outputs = net.name, list(net.inputs), net.outputs
        self.blobs = OrderedDict((name, NetBlob(engine, name)) for name in store.blobs)
        self.blob_loss_weights = OrderedDict((name, float(store.loss_weights.get(name, 0))) for name in store.blobs)
        self.layers: list[Any] = [LayerView(layer.proto.type, []) for layer in net.layers]
        for position, slots in store.table.by_layer.items():
            self.layers[position].blobs.extend(map(ParameterBlob, repeat(engine), slots.keys, slots.shapes))
        self._layer_names, self._blob_names = [layer.proto.name for layer in net.layers], list(self.blobs)
        named = zip(self._layer_names, self.layers, strict=True)
        self.params = OrderedDict((name, layer.blobs) for name, layer in named if layer.blobs)
        for position, host in store.hosts.items():
            if isinstance(host, PythonHost):
                self.layers[position] = host.layer
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.top_names = OrderedDict((layer.proto.name, list(layer.tops)) for layer in net.layers)
        self.bottom_names = OrderedDict((layer.proto.name, list(layer.bottoms)) for layer in net.layers)

    def _matching(self, other: "Net") -> dict[str, Memory]:
        """The other net's memory for each of our parameters, where the layers' names match."""
        stored = [
            (slots.layer, {index: StoredBlob(array) for index, array in enumerate(other._arrays(position))})
            for position, slots in other._store.table.by_layer.items()
        ]
        memories = {memory.read().ctypes.data: memory for memory in other._store.parameters.values()}
        found = match_weights(self._store.table.slots, stored, other._definition.path)
        return {key: memories[array.ctypes.data] for key, array in found.items()}

    def share_with(self, other: "Net") -> None:
        """Use the other net's very weights, for the layers whose names match."""
        self._engine.share(other._engine, self._matching(other))

    def after_backward(self, nccl: NCCL) -> None:
        """Gradients are summed while backward goes on, whether or not this is called."""
        if not isinstance(nccl, NCCL):
            raise Error("after_backward takes only a caffe.NCCL, as layers are fused; see `demitasse time`")

    def _read(self, path: StrPath) -> dict[str, Array]:
        found = match_weights(self._store.table.slots, read_weights(path), str(path))
        missing = unmatched_layers(self._store.table.slots, found)
        if missing and not self._warned:
            self._warned = True
            more = f" and {len(missing) - 5} more" * (len(missing) > 5)
            message = f"{path} has no weights for layer {listed(missing[:5])}{more}, which keep the values they have"
            warnings.warn(message, stacklevel=3)
        return found

    def _load(self, found: Mapping[str, Array]) -> None:
        for key, values in found.items():
            array = self._engine.expose_parameter(key).array
            array[...] = values.reshape(array.shape)

    def copy_from(self, path: StrPath) -> None:
        """Load the weights of the layers whose names match. A file that does not fit changes nothing."""
        self._load(self._read(path))

    load_hdf5 = copy_from

    def _arrays(self, position: int, diffs: bool = False) -> list[Array]:
        slots = self._store.table.by_layer.get(position)
        memory_of = self._engine.parameter_diff if diffs else self._store.parameters.__getitem__
        pairs = zip(slots.keys, slots.shapes, strict=True) if slots else ()
        return [memory_of(key).read().reshape(shape) for key, shape in pairs]

    def save(self, path: StrPath, write_diff: bool = False) -> None:
        refuse_overwriting(path, self._definition.path)
        layers = list(enumerate(self._definition.layers))
        diffs = [self._arrays(position, diffs=True) for position, _ in layers if write_diff]
        write_weights(path, self.name, ((layer.proto, self._arrays(position)) for position, layer in layers), diffs)

    def save_hdf5(self, path: StrPath, write_diff: bool = False) -> None:
        refuse_overwriting(path, self._definition.path)
        positions = {slots.layer: position for position, slots in self._store.table.by_layer.items()}
        if len(positions) < len(self._store.table.by_layer):
            raise Error(f"{path}: HDF5 cannot hold the weights of two layers with one name; rename one")
        diffs = {name: self._arrays(position, diffs=True) for name, position in positions.items() if write_diff}
        write_hdf5_weights(path, {name: self._arrays(position) for name, position in positions.items()}, diffs)

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Give a MemoryData layer the arrays to take its batches from."""
        for host in self._store.sources:
            if hasattr(host.source, "reset"):
                host.source.reset(data, labels)
                return
        raise Error(f"{self._definition.path}: set_input_arrays needs a MemoryData layer")

    def clear_param_diffs(self) -> None:
        for key in self._store.parameters:
            self._engine.parameter_diff(key).clear()

    def reshape(self) -> None:
        """Have every blob follow the inputs' shapes."""
        self._engine.reshape()

    def _position(self, layer: str) -> int:
        if layer not in self._layer_names:
            raise Error(
                f"{self._definition.path}: there is no layer {quoted(layer)}{suggestion(layer, self._layer_names)}"
            )
        return self._layer_names.index(layer)

    def _between(self, first: str | None, last: str | None) -> range | None:
        """None for every layer."""
        start = 0 if first is None else self._position(first)
        stop = len(self.layers) if last is None else self._position(last) + 1
        return None if (start, stop) == (0, len(self.layers)) else range(start, stop)

    def _check_blobs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.blobs:
                raise Error(f"{self._definition.path}: there is no blob {quoted(name)}{suggestion(name, self.blobs)}")

    def _check_inputs(self, given: Iterable[str]) -> None:
        if (given := list(given)) != self.inputs and set(given) != set(self.inputs):
            raise Error(
                f"{self._definition.path}: its inputs are {listed(self.inputs)}, but {listed(given)} were given"
            )

    def forward(
        self, blobs: Sequence[str] | None = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. Returns views of the outputs (or of `end`'s tops) and of `blobs`."""
        positions, engine = self._between(start, end), self._engine
        names = self.outputs if end is None else list(self._definition.layers[self._position(end)].tops)
        if blobs:
            self._check_blobs(blobs)
            names = [*names, *blobs]
        if inputs:
            self._check_inputs(inputs)
            for name, values in inputs.items():
                if positions:
                    engine.expose(self._store.blobs[name])
                copy_batch("input ", name, self._store.blobs[name].array, values)
        engine.forward(positions, [self._store.blobs[name] for name in blobs] if blobs else ())
        if blobs or positions:
            return {name: self.blobs[name].data for name in names}
        return {name: self._store.blobs[name].array for name in names}

    def backward(
        self, diffs: Sequence[str] | None = None, start: str | None = None, end: str | None = None, **tops: ArrayLike
    ) -> dict[str, Array]:
        """Run back from `start` to `end`, given the outputs' diffs. Returns those of the inputs and of `diffs`."""
        names = self.inputs if end is None else list(self._definition.layers[self._position(end)].bottoms)
        self._check_blobs(diffs or ())
        if tops and set(tops) != set(self.outputs):
            raise Error(
                f"{self._definition.path}: its outputs are {listed(self.outputs)}, but {listed(tops)} were given"
            )
        for name, values in tops.items():
            copy_batch("the diff of ", name, self.blobs[name].diff, values)
        self._engine.backward(self._between(end, start))
        return {name: self.blobs[name].diff for name in (*names, *(diffs or ()))}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: ArrayLike) -> dict[str, Array]:
        """Like `forward`, for any number of items."""
        self._check_inputs(inputs)
        return in_batches(inputs, self.blobs, lambda batch: [self.forward(blobs, None, None, **batch)])[0]

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: ArrayLike
    ) -> tuple[dict[str, Array], ...]:
        """Like `forward` and `backward`, for any number of items. `arrays` are the inputs and the outputs' diffs."""
        self._check_inputs(name for name in arrays if name not in self.outputs)

        def run(batch: dict[str, Array]) -> list[dict[str, Array]]:
            inputs = {name: batch.pop(name) for name in self.inputs}
            return [self.forward(blobs, None, None, **inputs), self.backward(diffs, None, None, **batch)]

        return tuple(in_batches(arrays, self.blobs, run))
