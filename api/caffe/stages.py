"""The *open* program: each layer compiled on its own, so that every blob is stored and any range of layers can run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby

from demitasse.caffe.store import Store
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import lower
from demitasse.compiler.needs import Need, backward_needs
from demitasse.compiler.training import data_name, diff_name, lower_backward
from demitasse.compiler.variants import Variants
from demitasse.runtime.executor import Executor, Interludes
from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.support.sizes import hints

Memories = Mapping[str, Memory]
Observer = Callable[[int], object]  # told each layer's position once it has run
Interluder = Callable[[Executor], Interludes]  # asked just before a run


def run_into(
    variants: Variants,
    memories: Memories,
    arrays: NamedArrays,
    meanwhile: Callable[[], object] | None = None,
    interludes: Interluder | None = None,
) -> None:
    """Run on blobs' memories, reshaping those of the outputs."""
    inputs = {name: memories[name] for name in variants.inputs}
    session, binding = variants.bind(tuple([memory.shape for memory in inputs.values()]))
    for _, name, _ in binding.outputs:
        for read in inputs:
            if inputs[read] is memories[name]:  # in place, which the program was not planned for
                inputs[read] = inputs[read].copy()
    session.executor.interludes = interludes(session.executor) if interludes else {}
    session.executor.run_into(binding, inputs, memories, arrays, None, meanwhile)


class Stages:
    def __init__(self, compiler: Compiler, store: Store) -> None:
        self._compiler, self._store, self._layers = compiler, store, compiler.net.layers
        self._forward = {
            position: Variants(
                compiler,
                store.arrays.memories,
                list(dict.fromkeys(layer.bottoms)),
                partial(lower, compiler.net, compiler.parameters, outputs=layer.tops, positions=[position]),
            )
            for position, layer in enumerate(self._layers)
            if layer.tops and not layer.inserted and not layer.on_host
        }
        self._backward: dict[int, Variants] = {}
        self._changed: set[str] = set()
        # What each layer's last forward pass read and has since been overwritten: its gradient needs that.
        self._overwritten: dict[int, dict[str, Memory]] = {}
        self._state_before: dict[str, Memory] = {}
        self._last_writer = {
            store.blobs[top]: i for i, layer in enumerate(self._layers) for top in layer.tops if not layer.inserted
        }

    def use(self, compiler: Compiler) -> None:
        self._compiler = compiler
        for stage in (*self._forward.values(), *self._backward.values()):
            stage.use(compiler)

    def invalidate(self, keys: Collection[str]) -> None:
        self._changed.update(keys)

    def _refresh(self) -> None:
        if self._changed:
            for stage in (*self._forward.values(), *self._backward.values()):
                stage.invalidate(self._changed)
            self._changed.clear()

    def _build(self, stages: Sequence[tuple[Variants, Memories]]) -> None:
        """Those not yet built, all at once so that the C compiler can use every core."""
        if all(stage.sessions for stage, _ in stages):
            return
        shapes: dict[Memory, tuple[int, ...]] = {}
        plans = {}
        for stage, memories in stages:
            lowered = stage.lower(tuple(shapes.get(memories[name], memories[name].shape) for name in stage.inputs))
            shapes.update({memories[name]: hints(shape) for name, shape in lowered.outputs.items()})
            if not stage.sessions:
                plans[stage] = self._compiler.generate(lowered)
        for stage, plan in zip(plans, self._compiler.build(list(plans.values())), strict=True):
            stage.adopt(plan)

    def forward(
        self,
        positions: range,
        memories: Memories,
        arrays: NamedArrays,
        replaying: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self._refresh()
        self._state_before = {name: arrays.memories[name].copy() for name in self._store.carried if name in arrays}
        hosts = {} if replaying else self._store.hosts
        # Shapes after a Python layer are known only once it has run.
        for on_host, group in groupby(positions, key=hosts.__contains__):
            run = list(group)
            self._build([(self._forward[position], memories) for position in run if position in self._forward])
            for position in run:
                if on_host:
                    hosts[position].forward()
                elif position in self._forward:
                    lost = [
                        b for b in self._layers[position].bottoms if self._last_writer[self._store.blobs[b]] >= position
                    ]
                    self._overwritten[position] = {name: memories[name].copy() for name in lost}
                    run_into(self._forward[position], memories, arrays)
                if observer:
                    observer(position)

    @cached_property
    def needs(self) -> list[Need]:
        return backward_needs(self._compiler.net, self._compiler.parameters)

    def _backward_stage(self, position: int, memories: Memories) -> tuple[Variants, Memories]:
        layer, compiler = self._layers[position], self._compiler
        read = {name: memories[name] for name in layer.bottoms} | self._overwritten.get(position, {})
        named = {data_name(name): memory for name, memory in read.items()}
        for name in (*layer.tops, *layer.bottoms):
            named[diff_name(name)] = self._store.diffs[name]
        for name in layer.tops:
            named[diff_name(name)].reshape(memories[name].shape)
        if position not in self._backward:
            lowering = partial(lower_backward, compiler.net, compiler.parameters, position, self.needs[position])
            self._backward[position] = Variants(
                compiler, self._store.arrays.memories, [*map(data_name, read), *map(diff_name, layer.tops)], lowering
            )
        return self._backward[position], named

    def backward(
        self, positions: range, memories: Memories, arrays: NamedArrays, observer: Observer | None = None
    ) -> None:
        """From the last of `positions` to the first. It adds to the parameters' diffs in `arrays`."""
        self._refresh()
        needed = [p for p in reversed(positions) if any(self.needs[p].bottoms) or any(self.needs[p].blobs)]
        stages = {p: self._backward_stage(p, memories) for p in needed if p not in self._store.hosts}
        self._build(list(stages.values()))
        # Random layers and recurrent ones must see the state that their forward pass saw.
        carried = self._store.carried
        seen = NamedArrays({name: m for name, m in arrays.memories.items() if name not in carried} | self._state_before)
        for position in needed:
            if position in stages:
                run_into(*stages[position], seen)
            else:
                self._store.hosts[position].backward(self.needs[position].bottoms)
            if observer:
                observer(position)
        arrays.memories.update({name: memory for name, memory in seen.memories.items() if name not in carried})
