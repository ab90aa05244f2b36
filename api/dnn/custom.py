"""Layers written in Python for OpenCV: classes with `getMemoryShapes` and `forward`, registered by layer type."""

import sys
import threading
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np

from demitasse.compiler.definition import LayerDefinition
from demitasse.protos.schema import Message
from demitasse.runtime.native import Array
from demitasse.support.errors import Error

_registered: dict[str, list[type]] = {}


def registerLayer(type: str, layerClass: type) -> None:
    """Run layers of this type with this class, as `cv2.dnn_registerLayer` does. That works too."""
    _registered.setdefault(type, []).append(layerClass)


def unregisterLayer(type: str) -> None:
    """Undo the last `registerLayer` of this type."""
    _registered.get(type, [])[-1:] = []


def registered_classes(types: Iterable[str]) -> dict[str, type]:
    """The class for each of these layer types that has one, registered here or with OpenCV."""
    types = set(types)
    found: dict[str, type] = {}
    if "cv2" in sys.modules and _has_layer_class():
        asking = threading.Thread(target=_ask_opencv, args=(types, found))
        asking.start()
        asking.join()
    return found | {kind: classes[-1] for kind, classes in _registered.items() if classes and kind in types}


def _has_layer_class() -> bool:
    """Whether the program defines anything that it could have registered."""
    classes: list[type] = [object]
    children: Callable[[type], list[type]] = type.__subclasses__
    while classes and not any("getMemoryShapes" in vars(each) for each in classes):
        classes = list({id(child): child for each in classes for child in children(each)}.values())
    return bool(classes)


def _ask_opencv(types: Iterable[str], found: dict[str, type]) -> None:
    """OpenCV has no call that reads its registry, so have it start to make a layer, and see whose `__init__` it enters.

    That is stopped before its first line. The hook belongs to one thread, so it leaves any profiler alone.
    """
    cv2 = sys.modules["cv2"]

    def stop_at_init(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code.co_name == "__init__" and frame.f_code.co_argcount:
            instance = frame.f_locals[frame.f_code.co_varnames[0]]
            if hasattr(instance, "getMemoryShapes"):
                found[kind] = type(instance)
                raise InterruptedError

    for kind in types:
        with suppress(Exception):  # its own layers refuse to be made without settings, each in its own way
            net = cv2.dnn.Net()
            number = net.addLayer("layer", kind, cv2.CV_32F, {})
            sys.setprofile(stop_at_init)
            net.getLayer(number)
        sys.setprofile(None)


def _settings(message: Message) -> dict[str, Any]:
    """The fields that are written out, flattened as OpenCV passes them."""
    settings: dict[str, Any] = {}
    for field, given in message.ListFields():
        values = [given] if isinstance(given, str) or not isinstance(given, Sequence) else list(given)
        if field.message_type:
            settings |= _settings(values[0])
            continue
        if field.enum_type:
            values = [field.enum_type.values_by_number[number].name for number in values]
        values = [int(value) if isinstance(value, bool) else value for value in values]
        settings[field.name] = values[0] if len(values) == 1 else tuple(values)
    return settings


class CustomLayer:
    def __init__(self, kind: type, definition: LayerDefinition, blobs: tuple[Array, ...]) -> None:
        blocks = [given for field, given in definition.proto.ListFields() if field.name.endswith("_param")]
        self._definition = definition
        self._instance = kind({key: value for block in blocks for key, value in _settings(block).items()}, blobs)
        self._shapes: tuple[list[tuple[int, ...]], list[tuple[int, ...]]] | None = None

    def top_shapes(self, bottoms: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """A class may keep what it works out here for `forward`, so it is asked again whenever the shapes change."""
        if not self._shapes or self._shapes[0] != bottoms:
            tops = [tuple(map(int, shape)) for shape in self._instance.getMemoryShapes(bottoms)]
            if len(tops) < len(self._definition.tops):
                raise Error(f"{self._definition.place}: getMemoryShapes gave {len(tops)} shapes, too few for its tops")
            self._shapes = bottoms, tops
        return self._shapes[1]

    def run(self, blobs: MutableMapping[str, Array]) -> None:
        """The class gets copies and its results are copied, since it may write to either."""
        bottoms = [blobs[name].copy() for name in self._definition.bottoms]
        shapes = self.top_shapes([bottom.shape for bottom in bottoms])
        tops = [np.array(top, np.float32, order="C") for top in self._instance.forward(bottoms)]
        if (returned := [top.shape for top in tops]) != shapes:
            raise Error(f"{self._definition.place}: forward gave shapes {returned} but getMemoryShapes {shapes}")
        blobs.update(zip(self._definition.tops, tops, strict=False))
