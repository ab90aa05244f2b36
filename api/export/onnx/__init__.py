"""ONNX export. It translates the IR op by op, so a layer needs no code of its own to be exported."""

from importlib.util import find_spec

from demitasse.compiling import Compiled
from demitasse.export.onnx.check import check_model
from demitasse.export.onnx.free_axes import lower_with_free_axes
from demitasse.net import Net
from demitasse.runtime.state import initial_state
from demitasse.support.errors import Error
from demitasse.support.files import StrPath, refuse_overwriting, replacing


def to_onnx(net: Net, path: StrPath, *, check: bool = True) -> float | None:
    """Write a net from `demitasse.compile` as an ONNX model. It takes any image size if compiled with `dynamic`.

    With `check`, and onnxruntime installed, the model is first run beside the net, and is written only if they agree.
    Returns their largest difference, as a fraction of an output's largest value, or None if they were not compared.
    """
    origin = net._origin
    if not isinstance(origin, Compiled):
        raise Error(f"{origin.path}: only a net compiled from a prototxt, and with no Python layer, can be exported")
    if not origin.has_weights:
        raise Error(f"{origin.path}: an ONNX model holds its weights; give them with --weights (weights=)")
    if origin.pixel_inputs:
        raise Error(f"{origin.path}: an ONNX model takes the net's own floats; leave out --pixels (pixels=)")
    if not find_spec("onnx"):
        raise Error("ONNX export needs the onnx package: pip install 'demitasse[onnx]'")
    from demitasse.export.onnx.model import serialized_model

    refuse_overwriting(path, *origin.sources)
    compiler = origin._compiler
    with replacing(path) as file:
        lowered = lower_with_free_axes(compiler, origin.inputs, origin.outputs, origin._variants._dynamic)
        model = serialized_model(compiler.net, lowered, origin.weights)
        difference = None
        if check and find_spec("onnxruntime"):
            # The model starts from no recurrent state, and the caller's net must keep its own.
            fresh = Net(origin, initial_state(origin.weights, compiler.parameters.mutable))
            with net._lock:
                difference = check_model(model, fresh, lowered, compiler.net)
        file.write(model)
    return difference
