"""Writing a compiled net in a form that runs without demitasse.

net = demitasse.compile("deploy.prototxt", weights="net.caffemodel")
demitasse.export.to_onnx(net, "net.onnx")
demitasse.export.to_c(net, "library")
"""

from demitasse.export.c import to_c
from demitasse.export.onnx import to_onnx

__all__ = ["to_c", "to_onnx"]
