"""What `+caffe` can ask of demitasse.caffe.

An array has the same bytes on both sides, with its axes reversed. Messages give shapes as MATLAB would.
"""

import signal
from collections.abc import Callable, Iterable, Sequence
from itertools import count, dropwhile
from typing import Any

import numpy as np

from demitasse import caffe
from demitasse.protos.weights import packed_blob, read_blob
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.files import replacing
from demitasse.support.sizes import shape_text

Place = Sequence[Any]  # a blob's name, or a layer's position and the index of a parameter; both count from 1


def _fitted(what: str, array: Array, shape: tuple[int, ...]) -> Array:
    """MATLAB drops trailing sizes of 1, which are Caffe's leading ones."""
    given, wanted = (tuple(dropwhile(lambda size: size == 1, sizes)) for sizes in (array.shape, shape))
    if given != wanted:
        sizes = shape_text((*shape[::-1], 1, 1)[: max(len(shape), 2)])
        raise Error(f"{what} is {sizes}, but the array is {shape_text(array.shape[::-1])}")
    return array.reshape(shape)


class Calls:
    """A method returns a list of arrays, or something else that JSON can hold. Numbers may arrive as floats."""

    def __init__(self) -> None:
        self._objects: dict[float, Any] = {}
        self._handles = count(1)

    def _keep(self, thing: object) -> int:
        self._objects[handle := next(self._handles)] = thing
        return handle

    def release(self, handles: Iterable[float]) -> None:
        for handle in handles:
            del self._objects[handle]

    def version(self) -> str:
        return caffe.__version__

    def set_mode_cpu(self) -> None:
        caffe.set_mode_cpu()

    def set_mode_gpu(self) -> None:
        caffe.set_mode_gpu()

    def set_device(self, device: float) -> None:
        caffe.set_device(int(device))

    # Nets

    def _described(self, net: caffe.Net) -> dict[str, Any]:
        numbers = {name: number for number, name in enumerate(net.blobs, 1)}
        layers = [
            {
                "name": layer.proto.name,
                "type": layer.proto.type,
                "params": len(view.blobs),
                "bottoms": [numbers[name] for name in layer.bottoms],
                "tops": [numbers[name] for name in layer.tops],
            }
            for layer, view in zip(net._definition.layers, net.layers, strict=True)
        ]
        blobs = {"blobs": list(numbers), "inputs": net.inputs, "outputs": net.outputs}
        return {"handle": self._keep(net), "layers": layers, **blobs}

    def get_net(self, prototxt: str, phase: str, weights: str | None = None) -> dict[str, Any]:
        if phase not in ("train", "test"):
            raise Error(f"the phase is {quoted(phase)} but must be 'train' or 'test'")
        return self._described(caffe.Net(prototxt, caffe.TEST if phase == "test" else caffe.TRAIN, weights=weights))

    def refuse_name(self, what: str, name: str, known: list[str]) -> None:
        raise Error(f"there is no {what} {quoted(name)}{suggestion(name, known)}")

    def _fill(self, net: caffe.Net, role: str, names: list[str], side: str, arrays: Sequence[Array]) -> None:
        """All of these blobs or, if an array does not fit, none."""
        if len(arrays) != len(names):
            raise Error(f"the net's {role}s are {listed(names)}, but the cell array holds {len(arrays)}")
        pairs = zip(names, arrays, strict=True)
        for name, array in [(n, _fitted(f"{role} {quoted(n)}", a, net.blobs[n].shape)) for n, a in pairs]:
            getattr(net.blobs[name], side)[...] = array

    def forward(self, handle: float, *inputs: Array) -> list[Array]:
        net = self._objects[handle]
        self._fill(net, "input", net.inputs, "data", inputs)
        return list(net.forward().values())

    def backward(self, handle: float, *diffs: Array) -> list[Array]:
        net = self._objects[handle]
        self._fill(net, "output", net.outputs, "diff", diffs)
        return list(net.backward().values())

    def forward_prefilled(self, handle: float) -> None:
        self._objects[handle].forward()

    def backward_prefilled(self, handle: float) -> None:
        self._objects[handle].backward()

    def reshape(self, handle: float) -> None:
        self._objects[handle].reshape()

    def copy_from(self, handle: float, path: str) -> None:
        self._objects[handle].copy_from(path)

    def save(self, handle: float, path: str) -> None:
        self._objects[handle].save(path)

    # Blobs

    def _blob(self, handle: float, place: Place) -> Any:
        net = self._objects[handle]
        return net.blobs[place[0]] if len(place) == 1 else net.layers[int(place[0]) - 1].blobs[int(place[1]) - 1]

    def blob_shape(self, handle: float, place: Place) -> tuple[int, ...]:
        return tuple(self._blob(handle, place).shape[::-1])

    def blob_reshape(self, handle: float, place: Place, sizes: list[float]) -> None:
        self._blob(handle, place).reshape(*map(int, sizes[::-1]))

    def blob_get(self, handle: float, place: Place, side: str) -> list[Array]:
        return [getattr(self._blob(handle, place), side)]

    def blob_set(self, handle: float, place: Place, side: str, array: Array) -> None:
        blob = self._blob(handle, place)
        what = f"blob {quoted(place[0])}" if len(place) == 1 else "the parameter"
        getattr(blob, side)[...] = _fitted(what, array, blob.shape)

    # Solvers

    def get_solver(self, prototxt: str) -> dict[str, Any]:
        solver = caffe.get_solver(prototxt)
        return {"handle": self._keep(solver), "nets": [self._described(net) for net in (solver.net, *solver.test_nets)]}

    def iter(self, handle: float) -> int:
        return int(self._objects[handle].iter)

    def restore(self, handle: float, path: str) -> None:
        self._objects[handle].restore(path)

    def _train(self, handle: float, train: Callable[[caffe.Solver], object]) -> None:
        """Ctrl-C stops it after the iteration at hand."""
        solver = self._objects[handle]
        before = signal.signal(signal.SIGINT, lambda *_: solver.stop())
        try:
            train(solver)
        finally:
            signal.signal(signal.SIGINT, before)

    def step(self, handle: float, iterations: float) -> None:
        self._train(handle, lambda solver: solver.step(int(iterations)))

    def solve(self, handle: float) -> None:
        self._train(handle, caffe.Solver.solve)

    # caffe.io

    def load_image(self, path: str) -> list[Array]:
        return [np.rint(caffe.io.load_image(path) * 255).transpose(2, 0, 1)[::-1].copy()]

    def read_mean(self, path: str) -> list[Array]:
        return [read_blob(path)]

    def write_mean(self, path: str, mean: Array) -> None:
        if mean.ndim > 3:
            raise Error(f"a mean is width x height x channels, but the array is {shape_text(mean.shape[::-1])}")
        with replacing(path) as file:
            file.writelines(packed_blob(mean.reshape((1, 1, *mean.shape)[-4:])))
