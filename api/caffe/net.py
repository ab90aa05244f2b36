"""pycaffe's Net."""

import warnings
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from demitasse.caffe.blob import Blob, ParameterBlob
from demitasse.caffe.engine import Engine
from demitasse.caffe.settings import new_generator
from demitasse.compiler.definition import define, with_splits
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import lower
from demitasse.compiler.options import choose_options
from demitasse.compiler.parameters import Parameters
from demitasse.protos.matching import match_weights, unmatched_layers
from demitasse.protos.text import read_net
from demitasse.protos.weights import read_weights, write_hdf5_weights, write_weights
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.files import StrPath, refuse_overwriting
from demitasse.support.sizes import shape_text

TRAIN, TEST = 0, 1


@dataclass(frozen=True)
class LayerView:
    type: str
    blobs: list[Blob]


class Net:
    """`Net(prototxt, phase, level=0, stages=None, weights=None)`, or the older `Net(prototxt, weights, phase)`."""

    def __init__(self, network_file: StrPath, *arguments: Any, **options: Any) -> None:
        names: tuple[str, ...] = ("phase", "level", "stages", "weights")
        if arguments and not isinstance(arguments[0], int):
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
        net = with_splits(define(read_net(network_file), "TEST" if phase else "TRAIN", stages or (), level))
        self._definition, self._parameters, self._warned = net, Parameters(), False
        lowered = lower(net, self._parameters, net.input_shapes({}), [])
        found = {} if weights is None else self._read(weights)
        generator = new_generator()
        arrays = {
            key: found[key].reshape(parameter.shape) if key in found else parameter.initial(generator).copy()
            for key, parameter in self._parameters.by_key.items()
        }
        compiler = Compiler(net, self._parameters, choose_options())
        self._engine = engine = Engine(compiler, lowered, arrays, int(generator.integers(2**23)))

        self.name, self.inputs, self.outputs = net.name, list(net.inputs), net.outputs
        self.blobs = OrderedDict((name, Blob(engine, memory)) for name, memory in engine.blobs.items())
        self.layers = [LayerView(layer.proto.type, []) for layer in net.layers]
        for position, slots in self._parameters.by_layer.items():
            for key, shape in zip(slots.keys, slots.shapes, strict=True):
                self.layers[position].blobs.append(ParameterBlob(engine, engine.parameters[key], shape))
        self._layer_names, self._blob_names = [layer.proto.name for layer in net.layers], list(self.blobs)
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        named = list(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict((name, layer.blobs) for name, layer in named if layer.blobs)
        self.top_names = OrderedDict((layer.proto.name, list(layer.tops)) for layer in net.layers)
        self.bottom_names = OrderedDict((layer.proto.name, list(layer.bottoms)) for layer in net.layers)

    def _read(self, path: StrPath) -> dict[str, Array]:
        found = match_weights(self._parameters.slots, read_weights(path), str(path))
        missing = unmatched_layers(self._parameters.slots, found)
        if missing and not self._warned:
            self._warned = True
            more = f" and {len(missing) - 5} more" * (len(missing) > 5)
            message = f"{path} has no weights for layer {listed(missing[:5])}{more}, which keep the values they have"
            warnings.warn(message, stacklevel=4)
        return found

    def copy_from(self, path: StrPath) -> None:
        """Load the weights of the layers whose names match. A file that does not fit changes nothing."""
        for key, values in self._read(path).items():
            memory = self._engine.parameters[key]
            self._engine.expose(memory)
            memory.array[...] = values.reshape(memory.array.shape)

    load_hdf5 = copy_from

    def _arrays(self, position: int) -> list[Array]:
        slots = self._parameters.by_layer.get(position)
        pairs = zip(slots.keys, slots.shapes, strict=True) if slots else ()
        return [self._engine.parameters[key].array.reshape(shape) for key, shape in pairs]

    def save(self, path: StrPath) -> None:
        refuse_overwriting(path, self._definition.path)
        write_weights(
            path, self.name, ((layer.proto, self._arrays(i)) for i, layer in enumerate(self._definition.layers))
        )

    def save_hdf5(self, path: StrPath) -> None:
        refuse_overwriting(path, self._definition.path)
        write_hdf5_weights(path, {slots.layer: self._arrays(i) for i, slots in self._parameters.by_layer.items()})

    def reshape(self) -> None:
        """Have every blob follow the inputs' shapes."""
        self._engine.reshape()

    def _position(self, layer: str) -> int:
        if layer not in self._layer_names:
            raise Error(
                f"{self._definition.path}: there is no layer {quoted(layer)}{suggestion(layer, self._layer_names)}"
            )
        return self._layer_names.index(layer)

    def _check_blobs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.blobs:
                raise Error(f"{self._definition.path}: there is no blob {quoted(name)}{suggestion(name, self.blobs)}")

    def _check_inputs(self, given: Iterable[str]) -> None:
        if set(given) != set(self.inputs):
            raise Error(
                f"{self._definition.path}: its inputs are {listed(self.inputs)}, but {listed(given)} were given"
            )

    def _set_input(self, name: str, values: ArrayLike) -> None:
        memory, array = self._engine.blobs[name], np.asarray(values)
        try:
            if array.shape[:1] != memory.array.shape[:1]:
                raise ValueError
            memory.array[...] = array
        except ValueError:
            raise Error(
                f"input {quoted(name)} has shape {shape_text(array.shape)} but its blob is "
                f"{shape_text(memory.array.shape)}; reshape the blob first, or use forward_all for another batch size"
            ) from None

    def forward(
        self, blobs: Sequence[str] | None = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. Returns views of the outputs (or of `end`'s tops) and of `blobs`."""
        names, positions, engine = self.outputs, None, self._engine
        if start is not None or end is not None:
            first = 0 if start is None else self._position(start)
            last = len(self.layers) - 1 if end is None else self._position(end)
            names = names if end is None else list(self._definition.layers[last].tops)
            positions = None if (first, last) == (0, len(self.layers) - 1) else range(first, last + 1)
        if blobs:
            self._check_blobs(blobs)
            names = [*names, *blobs]
        if inputs:
            self._check_inputs(inputs)
            for name, values in inputs.items():
                if positions:
                    engine.expose(engine.blobs[name])
                self._set_input(name, values)
        engine.forward(positions, [engine.blobs[name] for name in blobs or ()])
        if blobs or positions:
            return {name: self.blobs[name].data for name in names}
        return {name: engine.blobs[name].array for name in names}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: ArrayLike) -> dict[str, Array]:
        """Run on any number of items, a batch at a time; the last batch is padded with zeros."""
        self._check_inputs(inputs)
        arrays = {name: np.asarray(values) for name, values in inputs.items()}
        count, batch = len(next(iter(arrays.values()))), self.blobs[self.inputs[0]].num
        if any(len(array) != count for array in arrays.values()):
            raise Error(f"the inputs have different numbers of items: {[len(array) for array in arrays.values()]}")
        pieces: dict[str, list[Array]] = {name: [] for name in (*self.outputs, *(blobs or ()))}
        for first in range(0, max(count, 1), batch):
            chunk = {name: array[first : first + batch] for name, array in arrays.items()}
            padded = {name: np.pad(x, [(0, batch - len(x))] + [(0, 0)] * (x.ndim - 1)) for name, x in chunk.items()}
            for name, values in self.forward(blobs, None, None, **padded).items():
                pieces[name].append(np.array(values, ndmin=1))
        # A loss has one value per batch, which padding must not trim.
        whole = {name: np.concatenate(parts) for name, parts in pieces.items()}
        return {name: array[:count] if len(pieces[name][0]) == batch else array for name, array in whole.items()}
