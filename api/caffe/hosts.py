"""The layers that Python runs: data sources, HDF5Output, and users' Python layers."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from demitasse.caffe.memory import Blob
from demitasse.compiler.definition import LayerDefinition
from demitasse.runtime.memory import Memory
from demitasse.support.errors import Error, quoted


class Host:
    """An Input layer, which has nothing to do; and what the others may override."""

    blobs: Sequence[Blob] = ()

    def reshape(self) -> None:
        pass

    def forward(self) -> None:
        pass

    def backward(self, propagate_down: Sequence[bool]) -> None:
        pass


class SourceHost(Host):
    def __init__(self, layer: LayerDefinition, tops: Sequence[Memory], seed: int) -> None:
        from demitasse.compiler.data import open_source

        self.source, self.tops, self.name = (
            open_source(layer.proto, layer.place, layer.training, seed),
            tops,
            layer.proto.name,
        )
        for top, shape in zip(tops, self.source.shapes, strict=True):
            top.reshape(tuple(shape))

    def forward(self) -> None:
        for top, array in zip(self.tops, self.source.next(), strict=True):
            top.adopt(array)

    def look_ahead(self) -> None:
        """Send the next batch on its way while the GPU works on this one."""
        if peek := getattr(self.source, "peek", None):
            for top, array in zip(self.tops, peek(), strict=False):
                top.expect(array)


class SinkHost(Host):
    def __init__(self, layer: LayerDefinition, bottoms: Sequence[Memory]) -> None:
        from demitasse.runtime.data.hdf5_output import HDF5Sink

        self._sink, self._bottoms = HDF5Sink(layer.proto, layer.place), bottoms

    def forward(self) -> None:
        self._sink.write([bottom.array for bottom in self._bottoms])


class BlobVec(list[Blob]):
    def add_blob(self, *sizes: int) -> None:
        self.append(Blob(Memory("parameter"), Memory("parameter")))
        self[-1].reshape(*sizes)


class Layer:
    """The base of a Python layer. Override `setup`, `reshape`, `forward` and `backward`."""

    type = "Python"
    param_str: str
    phase: int
    blobs: BlobVec

    def __init__(self, definition: Any = None) -> None:
        pass

    def setup(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def forward(self, bottom: list[Blob], top: list[Blob]) -> None:
        pass

    def backward(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        pass


class PythonHost(Host):
    def __init__(self, layer: LayerDefinition, bottoms: list[Blob], tops: list[Blob]) -> None:
        p = layer.proto.python_param
        if "caffe" not in sys.modules:  # the layer's module will ask for it
            importlib.import_module("demitasse.caffe").install()
        try:
            kind = getattr(importlib.import_module(p.module), p.layer)
        except (ImportError, AttributeError, ValueError) as error:
            wanted = f"{quoted(p.layer)} from module {quoted(p.module)}"
            raise Error(f"{layer.place}: cannot import {wanted}: {error}; is its folder on PYTHONPATH?") from error
        if not (isinstance(kind, type) and issubclass(kind, Layer)):
            raise Error(f"{layer.place}: {p.module}.{p.layer} is not a subclass of demitasse's caffe.Layer")
        self.layer, self._bottoms, self._tops = kind(layer.proto), bottoms, tops
        vars(self.layer).update(
            param_str=p.param_str, param_str_=p.param_str, phase=int(not layer.training), blobs=BlobVec()
        )
        self.layer.setup(bottoms, tops)
        self.blobs = self.layer.blobs
        self.reshape()

    def reshape(self) -> None:
        self.layer.reshape(self._bottoms, self._tops)

    def forward(self) -> None:
        self.reshape()
        self.layer.forward(self._bottoms, self._tops)

    def backward(self, propagate_down: Sequence[bool]) -> None:
        self.layer.backward(self._tops, list(propagate_down), self._bottoms)
