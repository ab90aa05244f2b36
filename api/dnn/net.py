"""The Net of OpenCV 4's cv2.dnn."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demitasse.compiler.options import Options
from demitasse.dnn.layer import Layer, as_mat
from demitasse.dnn.model import Model
from demitasse.dnn.program import Program
from demitasse.dnn.settings import options_for
from demitasse.net import as_floats
from demitasse.protos.text import NetFile
from demitasse.protos.weights import StoredLayers
from demitasse.runtime.locks import new_lock
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.sizes import shape_text

Shapes = tuple[tuple[NDArray[np.int32], ...], ...]  # for each layer, one shape for each blob

_MOST_REQUESTS = 8  # each has prepared weights of its own
_INPUT_NAME, _INPUT_TYPE = "_input", "__NetInputLayer__"  # OpenCV's layer 0


@dataclass(frozen=True)
class _Request:
    program: Program
    results: list[tuple[str, Callable[[Array], Array]]]  # each blob, and what gives it OpenCV's shape


class Net:
    """`readNetFromCaffe` makes one. Code is built by the first `forward`, for the layers and the size asked for."""

    def __init__(self, file: NetFile, stored: StoredLayers, weights_path: str) -> None:
        self._model = model = Model(file, stored, weights_path)
        self._path, self._input_names = model.net.path, model.net.fed
        self._layers = [Layer(_INPUT_NAME, "", {}, lambda: None), *model.layers.values()]
        self._definitions = {number: model.net.layers[position] for number, position in enumerate(model.layers, 1)}
        self._ids = {name: number for number, name in enumerate(model.own_names, 1)}
        self._ids |= {layer.name: number for number, layer in enumerate(self._layers)}
        self._inputs: dict[str, Array] = {}
        self._requests: dict[tuple[object, ...], _Request] = {}
        model.watchers.append(self._requests.clear)
        self._target = 0
        self._options: Options | None = None
        self._last: tuple[int, Program] | None = None  # the nanoseconds that the last pass took, and what it ran
        self._lock = new_lock()

    # Running

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike | None = None
    ) -> None:
        """Copy in `(blob - mean) * scalefactor`, of any size that the layers allow, as the named or the first input."""
        name = name or next(iter(self._input_names), "")
        values, kept = as_floats(name, blob), self._inputs.get(name)
        if mean is not None or scalefactor != 1:
            values = _normalized(values, scalefactor, mean)
        if kept is not None and kept.shape == values.shape:
            kept[...] = values
        elif name in self._input_names:
            self._inputs[name] = values.copy()
        else:
            hint = suggestion(name, self._input_names) or f"; it has {listed(self._input_names)}"
            raise Error(f"{self._path}: there is no input {quoted(name)}{hint}")

    @overload
    def forward(self, outputName: str | None = "") -> Array: ...

    @overload
    def forward(self, outputName: Sequence[str] = (), *, outBlobNames: Sequence[str] = ()) -> tuple[Array, ...]: ...

    def forward(self, outputName: Any = "", *, outBlobNames: Any = None) -> Any:
        """The first top of the named layer, by default the last layer; or for a list of names, a tuple of them."""
        if outBlobNames is None and (outputName is None or isinstance(outputName, str)):
            return self._run((1, outputName or ""))[0]
        return tuple(self._run((1, *(list(outputName if outBlobNames is None else outBlobNames) or [""]))))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array, ...], ...]:
        """Every top of each of the named layers."""
        results = iter(self._run((None, *outBlobNames)))
        return tuple(tuple(next(results) for _ in self._results_of(self._number(name))) for name in outBlobNames)

    def _run(self, key: tuple[Any, ...]) -> list[Array]:
        """`key` is how many tops to take of each layer, and then their names."""
        with self._lock:
            request = self._requests.get(key) or self._request(*key)
            blobs, started = dict(self._inputs), time.perf_counter_ns()
            try:
                for step in request.program.steps:
                    step.run(blobs)
            except Error as error:
                if key in self._requests:
                    raise
                raise self._blaming_inputs(error) from None
            self._last = time.perf_counter_ns() - started, request.program
            if key not in self._requests:  # kept only once it has run, so that a wrong input leaves no trace
                if len(self._requests) == _MOST_REQUESTS:
                    del self._requests[next(iter(self._requests))]
                self._requests[key] = request
            return [shaped(blobs[name]) for name, shaped in request.results]

    def _request(self, tops: int | None, *names: str) -> _Request:
        results: list[tuple[str, Callable[[Array], Array]]] = []
        for number in map(self._number, names):
            for blob in self._results_of(number)[:tops]:
                shared = blob in self._input_names or blob in dict(results)
                results.append((blob, self._shaping(number, shared)))
        self._options = self._options or options_for(self._target)
        program = Program(self._model, self._options, [blob for blob, _ in results])
        if missing := [name for name in program.inputs if name not in self._inputs]:
            raise Error(f"{self._path}: input {listed(missing)} has no value; call setInput first")
        return _Request(program, results)

    def _results_of(self, number: int) -> Sequence[str]:
        """OpenCV has Silence pass its bottoms on."""
        return self._definitions[number].tops or self._definitions[number].bottoms if number else self._input_names

    def _shaping(self, number: int, shared: bool) -> Callable[[Array], Array]:
        if self._layers[number].type == "DetectionOutput":
            rows = self._definitions[number].proto.detection_output_param.keep_top_k
            return partial(_padded_detections, self._inputs, self._input_names[0], rows)
        return (lambda array: as_mat(array.copy())) if shared else as_mat

    def _blaming_inputs(self, error: Error) -> Error:
        declared = self._model.net.inputs
        differences = " and ".join(
            f"input {quoted(name)} has shape {shape_text(array.shape)} where the net has {shape_text(shape)}"
            for name, array in self._inputs.items()
            if (shape := declared.get(name)) and shape[1:] != array.shape[1:]
        )
        return Error(f"{error} ({differences})") if differences else error

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last pass's time, in the nanoseconds of `cv2.getTickCount`, and each layer's.

        OpenCV gives fused layers' time to one of them. Here all are fused, and it goes to the last.
        """
        ticks, last = (self._last[0], self._last[1].last) if self._last else (0, None)
        return ticks, np.array([ticks * (position == last) for position in self._model.layers], np.float64)

    # Settings

    def setPreferableBackend(self, backendId: int) -> None:
        """There is one backend."""

    def setPreferableTarget(self, targetId: int) -> None:
        """DNN_TARGET_CUDA and DNN_TARGET_CUDA_FP16 choose the GPU, and every other target the CPU."""
        if targetId != self._target:
            self._target, self._options = targetId, None
            self._requests.clear()

    def enableFusion(self, fusion: bool) -> None:
        """The compiler decides."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """The compiler decides."""

    # Layers

    def empty(self) -> bool:
        return len(self._layers) == 1

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        """Ids start at 1. It is -1 if there is no such layer."""
        return self._ids.get(layer, -1)

    def _number(self, layer: int | str) -> int:
        if not isinstance(layer, str):
            if not 0 <= layer < len(self._layers):
                raise Error(f"{self._path}: there is no layer {layer}; ids run from 1 to {len(self._layers) - 1}")
            return int(layer)
        if layer and layer not in self._ids:
            makers = [self._layers[n].name for n, each in self._definitions.items() if layer in each.proto.top]
            hint = f"; that is a top of layer {quoted(makers[-1])}" if makers else suggestion(layer, self._ids)
            raise Error(f"{self._path}: there is no layer {quoted(layer)}{hint}")
        return self._ids[layer] if layer else len(self._layers) - 1

    def getLayer(self, layerId: int | str) -> Layer:
        """By id or by name."""
        return self._layers[self._number(layerId)]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or _INPUT_TYPE for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum((layer.type or _INPUT_TYPE) == layerType for layer in self._layers)

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """The ids of the layers that no other layer reads."""
        read = {name for layer in self._definitions.values() for name in layer.bottoms}
        return np.array([n for n, layer in self._definitions.items() if read.isdisjoint(layer.tops)], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[number].name for number in self.getUnconnectedOutLayers())

    def getParam(self, layer: int | str, numParam: int = 0) -> Array:
        return self._blobs_with(layer, numParam)[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: ArrayLike) -> None:
        blobs = self._blobs_with(layer, numParam)
        self.getLayer(layer).blobs = [*blobs[:numParam], blob, *blobs[numParam + 1 :]]

    def _blobs_with(self, layer: int | str, index: int) -> tuple[Array, ...]:
        found = self.getLayer(layer)
        if not 0 <= index < len(blobs := found.blobs):
            raise Error(f"{self._path}: layer {quoted(found.name)} has {len(blobs)} blobs, and so no blob {index}")
        return blobs

    def getLayersShapes(self, netInputShapes: Sequence[Any]) -> tuple[NDArray[np.int32], Shapes, Shapes]:
        """Every layer's id, and the shapes of its bottoms and tops, given the shape of the input or of each input."""
        given = [netInputShapes] if np.ndim(netInputShapes[0]) == 0 else netInputShapes
        if len(given) != len(self._input_names):
            raise Error(f"{self._path}: give one shape for each of its inputs: {listed(self._input_names)}")
        shapes = self._model.blob_shapes([tuple(map(int, shape)) for shape in given])

        def of(names: Iterable[str]) -> tuple[NDArray[np.int32], ...]:
            return tuple(np.array(shapes[name], np.int32) for name in names)

        numbers = range(len(self._layers))
        bottoms = (of(self._definitions[n].bottoms if n else self._input_names) for n in numbers)
        return np.array(numbers, np.int32), tuple(bottoms), tuple(of(self._results_of(n)) for n in numbers)

    def __repr__(self) -> str:
        return f"<demitasse.dnn.Net {quoted(self._path)}>"


def _normalized(values: Array, scale: float, mean: ArrayLike | None) -> Array:
    """A mean is up to four numbers, one for each channel; those left out are 0."""
    means = np.ravel(np.asarray(() if mean is None else mean, np.float32))
    if means.any():
        channels = values.shape[1] if values.ndim > 1 else 0
        means = np.pad(means, (0, channels))[:channels]
        values = values - means.reshape(-1, *(1,) * (values.ndim - 2))
    return values * np.float32(scale)


def _padded_detections(inputs: dict[str, Array], images: str, rows_each: int, found: Array) -> Array:
    """OpenCV has `keep_top_k` rows for each image, zeros after the last detection, and no row of -1 for none."""
    rows = found[0, 0]
    if len(rows) and rows[0, 1] < 0:
        rows = rows[:0]
    padded = np.zeros((1, 1, max(rows_each * len(inputs[images]), len(rows)), 7), np.float32)
    padded[0, 0, : len(rows)] = rows
    return padded
