"""What one `forward` request runs: compiled stretches of layers, with any custom layers between them."""

from collections.abc import Mapping, MutableMapping, Sequence
from itertools import groupby

from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.compiler.options import Options
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.variants import Variants
from demitasse.dnn.custom import CustomLayer
from demitasse.dnn.model import Model
from demitasse.runtime.native import Array
from demitasse.runtime.state import initial_state
from demitasse.support.sizes import Shape


class _Stretch:
    """Layers compiled and fused together, for whatever shapes reach them."""

    def __init__(self, model: Model, options: Options, positions: list[int], read_later: Sequence[str]) -> None:
        layers = [model.net.layers[position] for position in positions]
        made = [top for layer in layers for top in layer.tops]
        self._inputs = list(dict.fromkeys(name for layer in layers for name in layer.bottoms if name not in made))
        self._outputs = [name for name in made if name in read_later]
        self._model, self._positions, self._parameters = model, positions, Parameters()
        self._weights: dict[str, Array] = {}
        self._state, self._is_loaded = initial_state({}, ()), False
        compiler = Compiler(model.net, self._parameters, options)
        self._variants = Variants(compiler, self._weights, self._inputs, self._lower)

    def _lower(self, shapes: Mapping[str, Shape]) -> Lowered:
        """The first input decides the weights' shapes, whatever the prototxt declares."""
        parameters = self._parameters
        lowered = lower(self._model.net, parameters, shapes, self._outputs, self._positions)
        if not self._is_loaded:
            self._weights.update(self._model.weights(parameters.by_layer, parameters.written))
            self._state, self._is_loaded = initial_state(self._weights, parameters.mutable), True
        return lowered

    def run(self, blobs: MutableMapping[str, Array]) -> None:
        session, binding = self._variants.bind(tuple([blobs[name].shape for name in self._inputs]))
        blobs.update(session.executor.run(binding, blobs, self._state))


class Program:
    def __init__(self, model: Model, options: Options, wanted: Sequence[str]) -> None:
        positions, layers = model.needed_for(wanted), model.net.layers
        self.last = max(positions, default=None)
        self.steps: list[_Stretch | CustomLayer] = []
        read = list(wanted)
        for is_custom, group in groupby(reversed(positions), key=model.custom.__contains__):
            run = list(group)[::-1]
            self.steps[:0] = [model.custom[p] for p in run] if is_custom else [_Stretch(model, options, run, read)]
            read += [name for position in run for name in layers[position].bottoms]
        self.inputs = [name for name in model.net.fed if name in read]
