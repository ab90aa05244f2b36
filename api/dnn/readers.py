"""OpenCV 4's functions that read Caffe files, and putting them back into cv2.dnn."""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demitasse.dnn.net import Net
from demitasse.dnn.settings import CONSTANTS
from demitasse.protos.text import read_net
from demitasse.protos.weights import read_weights
from demitasse.support.errors import Error
from demitasse.support.files import InMemory, StrPath

type File = StrPath | bytes | bytearray | memoryview | NDArray[np.uint8]

_WEIGHTS, _DEFINITION = ".caffemodel", ".prototxt"
_replaced: dict[str, Callable[..., Any]] = {}  # OpenCV's own functions, once ours have taken their places


def _is_path(file: object) -> bool:
    return isinstance(file, str | os.PathLike)


def _source(file: File | None, what: str) -> StrPath | None:
    """None for OpenCV's spellings of "no file": an empty name or buffer."""
    if file is None or isinstance(file, str | os.PathLike):
        return file or None
    try:
        data = file if isinstance(file, bytes) else memoryview(file).tobytes()
    except TypeError:
        raise Error(f"the {what} must be a path or a buffer of bytes, not {type(file).__name__}") from None
    return InMemory(f"<{what} buffer>", data) if data else None


def readNetFromCaffe(
    prototxt: File | None = None,
    caffeModel: File | None = None,
    *,
    bufferProto: File | None = None,
    bufferModel: File | None = None,
) -> Net:
    """Read a net and its weights, each from a path or from a buffer of bytes."""
    definition = _source(prototxt, "prototxt") or _source(bufferProto, "prototxt")
    weights = _source(caffeModel, "caffemodel") or _source(bufferModel, "caffemodel")
    if definition is None:
        raise Error("readNetFromCaffe needs a prototxt, but its name or buffer is empty")
    return Net(read_net(definition), read_weights(weights) if weights else [], str(weights or definition))


def _caffe_files(*arguments: Any, **named: Any) -> tuple[File | None, File | None] | None:
    """The prototxt and the weights among readNet's arguments, or None if they are another framework's."""
    if "bufferModel" in named or (len(arguments) > 1 and not _is_path(arguments[1])):
        given = dict(zip(("framework", "bufferModel", "bufferConfig"), arguments, strict=False)) | named
        is_caffe = str(given.get("framework")).lower() == "caffe"
        return (given.get("bufferConfig"), given["bufferModel"]) if is_caffe else None
    given = dict(zip(("model", "config", "framework"), arguments, strict=False)) | named
    model, config = (os.fspath(given.get(key) or "") for key in ("model", "config"))
    if model.endswith(_DEFINITION) or config.endswith(_WEIGHTS):
        return model, config
    is_caffe = model.endswith(_WEIGHTS) or config.endswith(_DEFINITION) or given.get("framework", "").lower() == "caffe"
    return (config, model) if is_caffe else None


def readNet(*arguments: Any, **named: Any) -> Any:
    """`readNet(model, config="", framework="")` or `readNet(framework, bufferModel, bufferConfig)`.

    Files that are not Caffe's go to OpenCV.
    """
    if files := _caffe_files(*arguments, **named):
        return readNetFromCaffe(*files)
    if not find_spec("cv2"):
        raise Error(f'readNet knows Caffe files by the endings {_DEFINITION} and {_WEIGHTS}, or by framework="caffe"')
    return _replaced.get("readNet", import_module("cv2").dnn.readNet)(*arguments, **named)


def install() -> None:
    """Have `cv2.dnn.readNetFromCaffe` and `cv2.dnn.readNet` read Caffe files with demitasse, in this process."""
    if not find_spec("cv2"):
        raise Error("there is no cv2.dnn to install the readers into: pip install opencv-python")
    theirs = import_module("cv2").dnn
    _replaced.setdefault("readNet", theirs.readNet)
    vars(theirs).update(CONSTANTS | vars(theirs), readNet=readNet, readNetFromCaffe=readNetFromCaffe)
