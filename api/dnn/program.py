"""What one `forward` request runs: compiled stretches of layers, with any custom layers between them."""

from collections.abc import Mapping, MutableMapping, Sequence

from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.compiler.options import Options
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.stretches import Stretch, cut
from demitasse.compiler.variants import Variants
from demitasse.dnn.custom import CustomLayer
from demitasse.dnn.model import Model
from demitasse.runtime.native import Array
from demitasse.runtime.state import initial_state
from demitasse.support.sizes import Shape


class _Compiled:
    """A stretch of layers, for whatever shapes reach it."""

    def __init__(self, model: Model, options: Options, stretch: Stretch) -> None:
        self._model, self._stretch, self._parameters = model, stretch, Parameters()
        self._weights: dict[str, Array] = {}
        self._state, self._is_loaded = initial_state({}, ()), False
        compiler = Compiler(model.net, self._parameters, options)
        self._variants = Variants(compiler, self._weights, stretch.inputs, self._lower)

    def _lower(self, shapes: Mapping[str, Shape]) -> Lowered:
        """The first input decides the weights' shapes, whatever the prototxt declares."""
        parameters = self._parameters
        lowered = lower(self._model.net, parameters, shapes, self._stretch.outputs, self._stretch.positions)
        if not self._is_loaded:
            self._weights.update(self._model.weights(parameters.by_layer, parameters.written))
            self._state, self._is_loaded = initial_state(self._weights, parameters.mutable), True
        return lowered

    def run(self, blobs: MutableMapping[str, Array]) -> None:
        session, binding = self._variants.bind(tuple([blobs[name].shape for name in self._stretch.inputs]))
        blobs.update(session.executor.run(binding, blobs, self._state))


class Program:
    def __init__(self, model: Model, options: Options, wanted: Sequence[str]) -> None:
        positions, layers = model.needed_for(wanted), model.net.layers
        self.last = max(positions, default=None)
        self.steps: list[_Compiled | CustomLayer] = [
            _Compiled(model, options, step) if isinstance(step, Stretch) else model.custom[step]
            for step in cut(model.net, positions, model.custom, wanted)
        ]
        read = {*wanted, *(name for position in positions for name in layers[position].bottoms)}
        self.inputs = [name for name in model.net.fed if name in read]
