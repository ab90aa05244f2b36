"""Writing a compiled net in a form that runs without demitasse.

net = demitasse.compile("deploy.prototxt", weights="net.caffemodel")
demitasse.export.to_onnx(net, "net.onnx")
"""

from demitasse.export.onnx import to_onnx

__all__ = ["to_onnx"]
