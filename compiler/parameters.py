"""A net's learned blobs: their shapes, who shares them, and how they start out."""

from dataclasses import dataclass

import numpy as np

from demitasse.compiler.fillers import check_filler, fill
from demitasse.protos.matching import Slots
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.weights import Array, stored_blob
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import product, shape_text


@dataclass
class Parameter:
    key: str
    shape: tuple[int, ...]
    filler: Message | float
    written: Array | None  # values spelt out in the prototxt
    mutable: bool = False  # a forward pass changes it
    lr_mult: float = 1
    decay_mult: float = 1

    def initial(self, generator: np.random.Generator) -> Array:
        return fill(self.filler, self.shape, generator) if self.written is None else self.written.copy()


class Parameters:
    """Filled in as layers first ask for their blobs, and then holds later lowerings to the same shapes."""

    def __init__(self) -> None:
        self.by_key: dict[str, Parameter] = {}
        self.by_layer: dict[int, Slots] = {}
        self._shared: dict[str, Parameter] = {}
        self._multipliers: dict[tuple[str, str], float] = {}

    def declare(
        self, position: int, layer: Message, index: int, shape: tuple[int, ...], filler: Message | float
    ) -> Parameter:
        """Blob `index` of the layer at `position`. Its errors leave naming the layer to the caller."""
        slots = self.by_layer.get(position) or Slots(layer.name, (), ())
        if index < len(slots.keys):
            if shape != slots.shapes[index]:
                has, needs = shape_text(slots.shapes[index]), shape_text(shape)
                raise Error(f"its weights are {has} but an input of this shape needs {needs}")
            return self.by_key[slots.keys[index]]
        spec = layer.param[index] if index < len(layer.param) else type(layer)().param.add()
        parameter = self._shared.get(spec.name) or self._create(layer, index, shape, filler)
        permissive = enum_name(spec, "share_mode") == "PERMISSIVE"
        if product(shape) != product(parameter.shape) if permissive else shape != parameter.shape:
            raise Error(
                f"it shares param {quoted(spec.name)}, which is {shape_text(parameter.shape)} in "
                f"{quoted(parameter.key)} but {shape_text(shape)} here"
            )
        for field in filter(spec.HasField, ("lr_mult", "decay_mult")):
            if self._multipliers.setdefault((parameter.key, field), getattr(spec, field)) != getattr(spec, field):
                raise Error(f"it gives the shared param {quoted(spec.name)} another {field} than an earlier layer does")
            setattr(parameter, field, getattr(spec, field))
        if spec.name:
            self._shared[spec.name] = parameter
        self.by_layer[position] = Slots(layer.name, (*slots.keys, parameter.key), (*slots.shapes, shape))
        return parameter

    def _create(self, layer: Message, index: int, shape: tuple[int, ...], filler: Message | float) -> Parameter:
        check_filler(filler, shape)
        key = f"{layer.name}[{index}]"
        while key in self.by_key:  # layer names need not be unique
            key += "'"
        written = None
        if index < len(layer.blobs):
            blob = stored_blob(layer.blobs[index], f"blob {index}")
            if not blob.fits(shape):
                raise Error(f"its blob {index} is {shape_text(blob.values.shape)} but should be {shape_text(shape)}")
            written = blob.values.reshape(shape)
        self.by_key[key] = Parameter(key, shape, filler, written)
        return self.by_key[key]

    @property
    def slots(self) -> list[Slots]:
        return list(self.by_layer.values())

    @property
    def mutable(self) -> list[str]:
        return [key for key, parameter in self.by_key.items() if parameter.mutable]

    @property
    def written(self) -> dict[str, Array]:
        return {key: parameter.written for key, parameter in self.by_key.items() if parameter.written is not None}
