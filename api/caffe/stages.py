"""The *open* program: each layer compiled on its own, so that every blob is stored and any range of layers can run."""

from collections.abc import Callable, Collection, Mapping, MutableMapping

from demitasse.caffe.memory import Memory
from demitasse.compiler.driver import Compiler
from demitasse.compiler.variants import Variants
from demitasse.runtime.native import Array
from demitasse.support.sizes import hints


def run_into(
    variants: Variants,
    memories: Mapping[str, Memory],
    state: MutableMapping[str, Array],
    before: Callable[[bool], object] | None = None,
) -> None:
    """Run on blobs' memories, reshaping those of the outputs. `before` is told whether the run will change state."""
    inputs = {name: memories[name].array for name in variants.inputs}
    session, binding = variants.bind(tuple([array.shape for array in inputs.values()]))
    if before:
        before(bool(binding.state))
    outputs = {}
    for _, name, shape in binding.outputs:
        for read in inputs:
            if memories[read] is memories[name]:  # in place, which the program was not planned for
                inputs[read] = inputs[read].copy()
        outputs[name] = memories[name].reshape(shape)
    for name, result in session.executor.run(binding, inputs, state, outputs).items():
        memories[name].reshape(result.shape)


class Stages:
    def __init__(self, compiler: Compiler, weights: Mapping[str, Array]) -> None:
        self._compiler = compiler
        self._stages = {
            position: Variants(compiler, weights, list(dict.fromkeys(layer.bottoms)), layer.tops, [position])
            for position, layer in enumerate(compiler.net.layers)
            if layer.tops and not layer.inserted and layer.proto.type != "Input"
        }

    def invalidate(self, keys: Collection[str]) -> None:
        for stage in self._stages.values():
            stage.invalidate(keys)

    def run(self, positions: range, memories: Mapping[str, Memory], state: MutableMapping[str, Array]) -> None:
        stages = [self._stages[position] for position in positions if position in self._stages]
        if not all(stage.sessions for stage in stages):
            self._build(stages, memories)
        for stage in stages:
            run_into(stage, memories, state)

    def _build(self, stages: list[Variants], memories: Mapping[str, Memory]) -> None:
        """All at once, so that the C compiler can use every core."""
        shapes = {memory: memory.array.shape for memory in memories.values()}
        plans = {}
        for stage in stages:
            lowered = stage.lower(tuple(shapes[memories[name]] for name in stage.inputs))
            shapes.update({memories[name]: hints(lowered.blobs[name].shape) for name in stage.outputs})
            if not stage.sessions:
                plans[stage] = self._compiler.generate(lowered)
        for stage, plan in zip(plans, self._compiler.build(list(plans.values())), strict=True):
            stage.adopt(plan)
