"""Letting scripts see every blob and weight, as in Caffe, while they pay only for those that they look at.

The *fast* program stores the outputs and the few other blobs that the script has been reading. Touching any other
blob replays the last pass on the *open* program (stages.py), from the inputs, weights and state that the pass ran on.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from demitasse.caffe.memory import Memory
from demitasse.caffe.stages import Stages, run_into
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.compiler.variants import Variants
from demitasse.runtime.native import Array
from demitasse.runtime.state import initial_state
from demitasse.support.sizes import hints

_MOST_KEPT = 8  # hidden blobs that the fast program is recompiled to store; a script that reads more gets the open one


class Engine:
    def __init__(self, compiler: Compiler, lowered: Lowered, weights: dict[str, Array], seed: int) -> None:
        net = compiler.net
        self._compiler, self._weights = compiler, weights
        self.parameters = {key: Memory(key, array) for key, array in weights.items()}
        self.blobs: dict[str, Memory] = {}
        for layer in net.layers:
            for top in layer.tops:
                if top not in self.blobs:  # the branches of an inserted Split are one memory
                    shared = self.blobs[layer.bottoms[0]] if layer.inserted else None
                    self.blobs[top] = shared or Memory.zeros(top, hints(lowered.blobs[top].shape))
        mutable = [key for key, parameter in compiler.parameters.by_key.items() if parameter.mutable]
        self._state = initial_state(weights, mutable, seed)
        self._inputs = {self.blobs[name] for name in net.inputs}
        self._computed = {
            self.blobs[top]
            for layer in net.layers
            if layer.proto.type != "Input" and not layer.inserted
            for top in layer.tops
        }
        self._stored = self._computed & (self._inputs | {self.blobs[name] for name in net.results})
        self._most_stored = len(self._stored) + _MOST_KEPT
        self._fast = self._fast_program()
        self._exposed: set[Memory] = set()  # viewed now, or at some time since the last pass
        self._has_run = False
        self._replay_state: dict[str, Array] | None = None  # set while hidden blobs lag behind the last pass
        self._shapes_due: dict[str, tuple[int, ...]] | None = None  # input shapes that other blobs have yet to follow

    def _fast_program(self) -> Variants:
        outputs = [name for name, memory in self.blobs.items() if memory in self._stored and memory.name == name]
        return Variants(self._compiler, self._weights, list(self._compiler.net.inputs), outputs)

    @cached_property
    def _open(self) -> Stages:
        return Stages(self._compiler, self._weights)

    def _input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: self.blobs[name].array.shape for name in self._compiler.net.inputs}

    def reshape(self) -> None:
        """Have every blob follow the inputs' shapes. That can wait if a built program takes them."""
        self._shapes_due = self._input_shapes()
        if not self._fast.find(tuple(self._shapes_due.values())):
            self._follow_shapes()

    def _follow_shapes(self) -> None:
        due, self._shapes_due = self._shapes_due, None
        if due is not None:
            for name, value in lower(self._compiler.net, self._compiler.parameters, due, []).blobs.items():
                if self.blobs[name] not in self._inputs:
                    self.blobs[name].reshape(hints(value.shape))

    def shape_of(self, memory: Memory) -> tuple[int, ...]:
        if memory in self._computed and memory not in self._inputs:
            if memory not in self._stored:
                self._catch_up()
            self._follow_shapes()
        return memory.array.shape

    def expose(self, memory: Memory) -> None:
        """A script is about to read or write this memory."""
        self.shape_of(memory)
        self._preserve(memory)
        self._exposed.add(memory)

    def _preserve(self, memory: Memory) -> None:
        feeds_replay = memory in self._inputs or memory not in self._computed
        if feeds_replay and self._replay_state is not None and memory.as_last_run is None:
            memory.remember()

    def reshape_blob(self, memory: Memory, shape: tuple[int, ...]) -> None:
        self.expose(memory)
        memory.reshape(shape)

    def _invalidate(self, keys: list[str]) -> None:
        self._fast.invalidate(keys)
        if "_open" in vars(self):
            self._open.invalidate(keys)

    def _notice_writes(self) -> set[Memory]:
        """Take in what the script did since the last pass. Returns the hidden blobs that it may read after the next."""
        wanted, changed = set(), []
        for memory in list(self._exposed):
            viewed = memory.is_viewed
            if memory in self._inputs:
                memory.as_last_run = memory.array.copy() if viewed else None
            elif memory in self._computed:
                wanted.update([memory] * (viewed or self._has_run))
            else:
                if memory.has_changed:
                    changed.append(memory.name)
                    memory.as_last_run = memory.array.copy() if viewed else None
                memory.as_last_run = memory.as_last_run if viewed else None
            if not viewed:
                self._exposed.remove(memory)
        if changed:
            self._invalidate(changed)
        return wanted

    def forward(self, positions: range | None = None, also: Iterable[Memory] = ()) -> None:
        """Run all layers, or those at `positions`. The outputs, and `also`, are then up to date."""
        if positions is not None and positions.start > 0:
            self._catch_up()
            self._follow_shapes()
        self._replay_state = self._shapes_due = None
        wanted = self._notice_writes() if self._exposed else set()
        wanted.update(also)
        self._has_run = True
        if positions is None and not wanted <= self._stored:
            stored = self._stored | (wanted & self._computed)
            if len(stored) > self._most_stored:
                positions = range(len(self._compiler.net.layers))
            elif stored != self._stored:
                self._stored = stored
                self._fast = self._fast_program()
        if positions is not None:
            self._open.run(positions, self.blobs, self._state)
            return
        for memory in self._inputs & self._computed:
            memory.remember()
        before: dict[str, Array] = {}
        run_into(
            self._fast,
            self.blobs,
            self._state,
            lambda stateful: stateful and before.update({k: v.copy() for k, v in self._state.items()}),
        )
        self._replay_state = before

    def _catch_up(self) -> None:
        """Fill in the hidden blobs, and change nothing else."""
        if self._replay_state is None:
            return
        stand_ins = {memory: Memory.zeros(memory.name, ()) for memory in self._stored}
        for memory in self._inputs:
            stand_ins[memory] = Memory(
                memory.name, np.array(memory.array if memory.as_last_run is None else memory.as_last_run)
            )
        edited = {m: m.array.copy() for m in self.parameters.values() if m.as_last_run is not None and m.has_changed}
        keys = [memory.name for memory in edited]
        try:
            for memory in edited:
                memory.array[...] = memory.as_last_run
            memories = {name: stand_ins.get(memory, memory) for name, memory in self.blobs.items()}
            state = {name: array.copy() for name, array in self._replay_state.items()}
            self._open.run(range(len(self._compiler.net.layers)), memories, state)
        finally:
            for memory, values in edited.items():
                memory.array[...] = values
            self._invalidate(keys)
        self._replay_state = None
