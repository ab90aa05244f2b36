"""The Caffe reader and the Net of OpenCV 4's cv2.dnn.

net = demitasse.dnn.readNetFromCaffe("deploy.prototxt", "net.caffemodel")
net.setInput(cv2.dnn.blobFromImage(image, 1.0, (300, 300), (104, 177, 123)))
detections = net.forward()

What OpenCV 5 kept, such as `blobFromImage` and `NMSBoxes`, is passed on from it if it is installed.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from demitasse.dnn.custom import registerLayer, unregisterLayer
from demitasse.dnn.layer import Layer
from demitasse.dnn.net import Net
from demitasse.dnn.readers import install, readNet, readNetFromCaffe
from demitasse.dnn.settings import CONSTANTS

__all__ = ["Layer", "Net", "install", "readNet", "readNetFromCaffe", "registerLayer", "unregisterLayer"]


def __getattr__(name: str) -> Any:
    if name in CONSTANTS:
        return CONSTANTS[name]
    if not name.startswith("_") and find_spec("cv2"):
        return getattr(import_module("cv2").dnn, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}; OpenCV, which may have it, is not installed")
