"""Running an exported model beside the net that it came from."""

from collections.abc import Iterable

import numpy as np

from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.passes.static import Static
from demitasse.ir import ops
from demitasse.ir.graph import Graph
from demitasse.ir.value import Map, Value
from demitasse.net import Net
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import Bindings, Expr, Shape, hint, shape_text, symbols

_TOLERANCE = 1e-3  # of an output's largest value; rounding gives about 1e-5, and a wrong formula far more
_MOST_FLIPPED = 0.1  # the share of an output that may come from near ties which rounding decided the other way
_ROOMY_IMAGE = (600, 600, 1)  # height, width and scale; in an image smaller than a pixel nothing is proposed
_SMOOTH = (ops.View, ops.Concat, ops.Reduce, ops.Gather, ops.Matmul, ops.Conv, ops.Deconv, ops.Pool, ops.LRN)


def check_model(model: bytes, net: Net, lowered: Lowered, definition: NetDefinition) -> float:
    """The largest difference on made-up inputs, as a fraction of an output's largest value. Raises if it is large."""
    import onnxruntime

    inputs, path = _made_up_inputs(lowered, definition), definition.path
    expected = net(**inputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, net._origin.threads
    advice = "nothing was written; skip this check with --no-check (check=False)"
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        feed = {declared.name: inputs[name] for declared, name in zip(session.get_inputs(), inputs, strict=True)}
        results = dict(zip(lowered.outputs, session.run(None, feed), strict=True))
    except Exception as error:  # its errors have no narrower base
        raise Error(f"{path}: onnxruntime cannot run its model: {error}; {advice}") from None

    chosen, known = _decided_by_comparing(lowered.graph), _symbols_of(lowered.inputs.values())
    worst = 0.0
    for name, shape in lowered.outputs.items():
        actual, wanted = results[name], expected[name]
        if not _symbols_of([shape]) <= known:
            width = wanted.shape[-1] if _symbols_of([shape[-1:]]) <= known else 1
            differences = _row_differences(actual, wanted, width or 1)
        elif actual.shape == wanted.shape:
            differences = _differences(actual, wanted, _largest(wanted))
        else:
            shapes = f"{shape_text(actual.shape)} in onnxruntime but {shape_text(wanted.shape)} here"
            raise Error(f"{path}: output {quoted(name)} is {shapes}; {advice}")
        wrong = differences > _TOLERANCE
        if wrong.sum() > _MOST_FLIPPED * wrong.size * (name in chosen):
            by = f"{differences.max():.2g} of its largest value"
            raise Error(f"{path}: in onnxruntime output {quoted(name)} differs by {by}; {advice}")
        worst = max(worst, float(differences[~wrong].max(initial=0)))
    return worst


def _symbols_of(shapes: Iterable[Shape]) -> set[str]:
    return {name for shape in shapes for size in shape for name in symbols(size)}


def _made_up_inputs(lowered: Lowered, definition: NetDefinition) -> dict[str, Array]:
    """Numbers from 0 to 1, which serve as labels and indices too; in another batch, if the net allows it."""
    free = {str(size): hint(size) for shape in lowered.inputs.values() for size in shape if isinstance(size, Expr)}
    other = Bindings({name: (2 if size != 2 else 1) if "batch" in name else size for name, size in free.items()})
    guards = [guard for guard in lowered.guards if symbols(guard.left - guard.right) <= free.keys()]
    size = Bindings(free) if any(guard.violation(other) for guard in guards) else other
    generator = np.random.default_rng(0)
    inputs = {name: generator.random(size.shape(shape), np.float32) for name, shape in lowered.inputs.items()}
    for layer in definition.layers:
        if layer.proto.type == "Proposal" and layer.bottoms[2] in inputs:
            inputs[layer.bottoms[2]].reshape(-1)[:3] = _ROOMY_IMAGE
    return inputs


def _decided_by_comparing(graph: Graph) -> set[str]:
    """The outputs that may jump when an input moves by a rounding error."""
    is_static, jumping = Static(), set[Value]()
    for value in graph:
        match value.op:
            case Map(function):
                jumps = function in ("greater", "equal", "truncate")
            case op:
                jumps = bool(value.inputs) and not isinstance(op, (*_SMOOTH, ops.Softmax, ops.Output))
        if (jumps and not is_static(value)) or not jumping.isdisjoint(value.inputs):
            jumping.add(value)
    return {value.op.name for value in jumping if isinstance(value.op, ops.Output)}


def _largest(array: Array) -> float:
    """An empty window of a maximum gives the most negative float, which must not set the scale."""
    sizes = np.abs(array)
    return float(sizes[sizes < np.finfo(np.float32).max].max(initial=0)) or 1


def _differences(actual: Array, wanted: Array, scale: float | Array) -> Array:
    with np.errstate(all="ignore"):
        same = (actual == wanted) | (np.isnan(actual) & np.isnan(wanted))
        return np.nan_to_num(np.where(same, 0, np.abs(actual - wanted) / scale), nan=np.inf).astype(np.float32)


def _row_differences(actual: Array, wanted: Array, width: int) -> Array:
    """Where the data decides which rows there are, each is compared with the nearest of the other side's."""
    first, second = (array.reshape(-1, width) for array in (actual, wanted))
    scale = np.array([_largest(column) for column in second.T], np.float32)

    def nearest(row: Array, index: int, others: Array) -> float:
        if index < len(others) and (in_place := _differences(others[index], row, scale).max()) <= _TOLERANCE:
            return float(in_place)
        return float(_differences(others, row, scale).max(1).min(initial=np.inf))

    sides = ((first, second), (second, first))
    return np.array([nearest(row, i, others) for rows, others in sides for i, row in enumerate(rows)], np.float32)
