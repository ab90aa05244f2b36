"""The memory plan of a solver's step, made without building or running anything."""

from collections.abc import Mapping
from dataclasses import replace

from demitasse.compiler.driver import Compiler
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.needs import backward_needs
from demitasse.compiler.options import Options
from demitasse.compiler.training import Training
from demitasse.ir import ops
from demitasse.report import MemoryPlan, memory_plan
from demitasse.runtime.plan import Plan
from demitasse.support.errors import Error
from demitasse.support.sizes import hint


def _caffe_diff_bytes(training: Training, lowered: Lowered) -> int:
    """Caffe allocates a blob's diff when a gradient first reaches it. A Split's tops share only their data."""
    layers = training.net.layers
    reached = {
        name
        for layer, need in zip(layers, backward_needs(training.net, training.parameters), strict=True)
        for name, needed in zip(layer.bottoms, need.bottoms, strict=True)
        if needed
    }
    for layer in layers:
        if LAYER_TYPES[layer.proto.type].shares_memory and layer.proto.type != "Split":
            reached -= set(layer.tops) - set(layer.bottoms)
    return 4 * sum(hint(lowered.blobs[name].count) for name in reached)


def training_plan(
    training: Training, shapes: Mapping[str, tuple[int, ...]], options: Options
) -> tuple[Plan, MemoryPlan]:
    """`shapes` are those of the blobs that the net is fed."""
    net, is_whole = training.net, training.settings.iter_size == 1
    for layer in net.layers:
        if layer.proto.type == "Python" and layer.bottoms:
            raise Error(f"{layer.place}: a net with this layer trains layer by layer, so its step has no one plan")
    sunk = [name for layer in net.layers if layer.on_host for name in layer.bottoms]
    losses = [
        top for layer in net.layers for top, weight in zip(layer.tops, layer.loss_weights, strict=False) if weight
    ]
    stored = {*net.results, *losses, *sunk} - set(net.fed)
    outputs = [name for name in net.blobs if name in stored]
    lowered = (training.step if is_whole else training.accumulate)(outputs, shapes)
    plan = Compiler(net, training.parameters, options).generate(lowered)
    memory = memory_plan(plan, options.threads)
    graphs = [lowered.graph] if is_whole else [lowered.graph, training.update({}).graph]
    state = {value.op.name: hint(value.count) for graph in graphs for value in graph if isinstance(value.op, ops.State)}
    return plan, replace(
        memory,
        program="training step" if is_whole else "forward and backward pass",
        unplanned_bytes=memory.unplanned_bytes + _caffe_diff_bytes(training, lowered),
        state_bytes=4 * sum(state.values()),
    )
