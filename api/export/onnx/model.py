"""From a lowered net to the bytes of an ONNX file."""

import re
from collections.abc import Mapping

from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

import demitasse
from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.passes.fold import fold_constants
from demitasse.compiler.passes.simplify import simplify
from demitasse.export.onnx import irregular  # noqa: F401 (registers its rules)
from demitasse.export.onnx.builder import FLOAT, Builder, Tensor
from demitasse.export.onnx.idioms import whole_operator
from demitasse.export.onnx.rules import RULES, to_plain_pooling, with_a_spatial_axis
from demitasse.ir import ops
from demitasse.ir.graph import Graph
from demitasse.ir.value import Value
from demitasse.runtime.native import Array
from demitasse.support.errors import Error
from demitasse.support.sizes import Expr, Shape

_MOST_BYTES = 2**31 - 2**24  # of constants; protobuf's limit, less room for the nodes


def serialized_model(net: NetDefinition, lowered: Lowered, weights: Mapping[str, Array]) -> bytes:
    outputs = [result for result in lowered.graph.results if isinstance(result.op, ops.Output)]
    graph = fold_constants(simplify(Graph(outputs, lowered.graph.origins)))
    graph = simplify(graph.rewrite(with_a_spatial_axis).rewrite(to_plain_pooling))
    b = Builder(graph, weights, lowered.guards)
    model = ModelProto(producer_name="demitasse", producer_version=demitasse.__version__)
    model.graph.name = net.name or "net"

    # The blobs' names are taken first, so that nothing else gets them.
    inputs = {name: b.fresh(name) for name in lowered.inputs}
    names = {name: b.fresh(f"{name}_out" if name in inputs else name) for name in lowered.outputs}
    model.graph.input.extend(_declared(inputs[name], shape) for name, shape in lowered.inputs.items())
    model.graph.output.extend(_declared(names[name], shape) for name, shape in lowered.outputs.items())
    for name, shape in lowered.inputs.items():
        for axis, size in enumerate(shape):
            if isinstance(size, Expr) and size not in b.tensors:
                b.tensors[size] = b.extent(inputs[name], axis)

    renamed: dict[Tensor, Tensor] = {}
    for value in graph:
        match value.op:
            case ops.Input(name=name):
                b.tensors[value] = inputs[name]
            case ops.Output(name):
                result = b.tensor(value.inputs[0])
                if result in renamed or result in b.constants or result in inputs.values():
                    result = b.fresh(name)
                    b.nodes.append(helper.make_node("Identity", [b.tensor(value.inputs[0])], [result], result))
                renamed[result] = names[name]
            case _ if not b.is_static(value):
                _translate(b, value, net)
    _fill(model, b, renamed, net.path)
    return model.SerializeToString()


def _translate(b: Builder, value: Value, net: NetDefinition) -> None:
    layer = net.layers[min(b.graph.origins[value], default=0)]
    b.scope = layer.proto.name
    try:
        if type(value.op) not in RULES:
            raise Error(f"ONNX export has no rule for its {type(value.op).__name__}")
        b.tensors[value] = whole_operator(b, value) or b.tensor(RULES[type(value.op)](b, value.op, *value.inputs))
    except Error as error:
        raise Error(f"{layer.place}: {error}") from None


def _declared(name: Tensor, shape: Shape) -> ValueInfoProto:
    """A size that is a formula, or that the data decides, is left unnamed."""
    sizes = [n if isinstance(n, int) else str(n) if re.fullmatch(r"\w+", str(n)) else None for n in shape]
    return helper.make_tensor_value_info(name, FLOAT, sizes)


def _fill(model: ModelProto, b: Builder, renamed: Mapping[Tensor, Tensor], path: str) -> None:
    """Add the nodes and constants that the outputs need."""
    needed, nodes = set(renamed), []
    for node in reversed(b.nodes):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            nodes.append(node)
            for names in (node.input, node.output):
                names[:] = [renamed.get(name, name) for name in names]
    model.graph.node.extend(reversed(nodes))
    total = 0
    for name in filter(needed.__contains__, b.constants):
        array = b.array(b.constants[name])
        if (total := total + array.nbytes) > _MOST_BYTES:
            raise Error(f"{path}: its weights pass the 2 GiB that an ONNX file can hold")
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    model.opset_import.add(version=b.opset)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
