"""Letting scripts see every blob and weight, as in Caffe, while they pay only for those that they look at.

A *fast* program, whether a forward pass or a whole training step, stores the outputs and the few other blobs that the
script has been reading. Touching any other blob replays the last pass on the *open* program (stages.py), from the
inputs, weights and state that the pass ran on.
"""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from demitasse.caffe.settings import current_device
from demitasse.caffe.stages import Interluder, Memories, Observer, Stages, run_into
from demitasse.caffe.store import Store
from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.compiler.options import choose_options
from demitasse.compiler.training import diff_name
from demitasse.compiler.variants import Variants
from demitasse.runtime.executor import IndexFault
from demitasse.runtime.memory import Memory, NamedArrays
from demitasse.runtime.native import Array
from demitasse.runtime.session import Session
from demitasse.runtime.state import SEED
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import Shape

WholeNet = Callable[[Sequence[str], Mapping[str, Shape]], Lowered]  # from the blobs to store and the inputs' shapes

_MOST_KEPT = 8  # hidden blobs that a fast program is recompiled to store; a script that reads more gets the open one


@dataclass
class _Pass:
    """A run of a fast program, whose hidden blobs have yet to be filled in."""

    state: dict[str, Memory]
    lacks_diffs: bool
    lacks_data: bool = True
    updates: dict[str, Memory] = field(default_factory=dict)  # what has since been subtracted from each parameter


def _same_bits(a: Array, b: Array) -> bool:
    return np.array_equal(a.view(np.int32), b.view(np.int32))


def _forward_pass(compiler: Compiler, outputs: Sequence[str], inputs: Mapping[str, Shape]) -> Lowered:
    return lower(compiler.net, compiler.parameters, inputs, outputs)


class Engine:
    def __init__(self, compiler: Compiler, store: Store, mode: str | None = None) -> None:
        """With a `mode`, the device that the compiler is for, it follows pycaffe's mode from then on."""
        self._mode = mode
        net, blobs = compiler.net, store.blobs
        self.compiler, self.store, self._everything = compiler, store, range(len(net.layers))
        # A Python layer that only gives data runs before a fast program. Any other has a place inside the passes.
        self.can_fuse = not any(
            net.layers[position].proto.type == "Python" and (net.layers[position].bottoms or host.blobs)
            for position, host in store.hosts.items()
        )
        self._fed = {blobs[name] for name in net.fed}
        self._computed = {
            blobs[top] for layer in net.layers if not (layer.on_host or layer.inserted) for top in layer.tops
        }
        sunk = [name for layer in net.layers if layer.on_host for name in layer.bottoms]
        self._stored = self._computed & (
            self._fed | {blobs[name] for name in (*net.results, *store.loss_weights, *sunk)}
        )
        self._most_stored = len(self._stored) + _MOST_KEPT
        self._before, self._after = (
            [host for position, host in store.hosts.items() if bool(net.layers[position].bottoms) == reads]
            for reads in (False, True)
        )
        self.forward_pass: WholeNet = partial(_forward_pass, compiler)
        self._mutable = compiler.parameters.mutable
        self._fast: dict[WholeNet, Variants] = {}
        self._last: _Pass | None = None
        self._has_run = False
        self._shapes_due = False
        self._exposed: set[Memory] = set()  # viewed now, or at some time since the last pass
        self._as_last_run: dict[Memory, Array] = {}  # inputs and parameters that may have been changed since
        self._update_names: Mapping[str, str] = {}
        self._stale_diffs: set[str] = set()  # parameters whose diffs are yet to be given their updates
        self._keys = {memory: key for key, memory in store.parameters.items()}
        self._sharers: weakref.WeakSet[Engine] = weakref.WeakSet()
        self._warned_of: set[Memory] = set()  # by a sharer, since the last pass

    @cached_property
    def open(self) -> Stages:
        return Stages(self.compiler, self.store)

    def follow_mode(self) -> None:
        """If the script has chosen another device, go on there with the same blobs and weights."""
        if self._mode in (None, device := current_device()):
            return
        options = choose_options(threads=self.compiler.options.threads, device=device)
        self._mode, self.compiler = device, replace(self.compiler, options=options)
        self._fast.clear()
        if "open" in vars(self):
            self.open.use(self.compiler)

    def share(self, other: "Engine", memories: Mapping[str, Memory]) -> None:
        """Use these of another net's parameters as our own."""
        self._catch_up()
        for key, memory in memories.items():
            self.store.share(key, memory)
        self._keys = {memory: key for key, memory in self.store.parameters.items()}
        self._exposed = {
            m for m in (*self._exposed, *other._exposed) if m in self._keys or m in self._fed or m in self._computed
        }
        self._invalidate(list(memories))
        for engine in (other, *other._sharers):
            if engine is not self:
                engine._sharers.add(self)
                self._sharers.add(engine)

    # What scripts do between passes

    def reshape(self) -> None:
        """Have every blob follow the inputs' shapes. That can wait if a built program takes them."""
        shapes = tuple(self.store.blobs[name].shape for name in self.compiler.net.fed)
        if not any(program.find(shapes) for program in self._fast.values()):
            self.store.reshape()
        self._shapes_due = True  # also after a replay, which brings back the shapes of the last pass

    def shape_of(self, memory: Memory) -> tuple[int, ...]:
        if memory in self._computed and memory not in self._fed:
            if memory not in self._stored:
                self._catch_up()
            if self._shapes_due:
                self._shapes_due = False
                self.store.reshape()
        return memory.shape

    def expose(self, memory: Memory) -> None:
        """A script is about to read or write this memory."""
        self.shape_of(memory)
        if self._last and (memory in self._fed or memory in self._keys) and memory not in self._as_last_run:
            self._as_last_run[memory] = memory.array.copy()
        self._exposed.add(memory)

    def expose_parameter(self, key: str) -> Memory:
        memory = self.store.parameters[key]
        for engine in (self, *self._sharers):
            if memory in engine._keys:
                engine.expose(memory)
        return memory

    def parameter_diff(self, key: str) -> Memory:
        """After a solver's step it holds the update."""
        arrays, name = self.store.arrays, diff_name(key)
        if name not in arrays or key in self._stale_diffs:
            self._stale_diffs.discard(key)
            diff = arrays.sized(name, arrays.memories[key].shape)
            if self._update_names.get(key, name) != name:
                diff.assign(arrays.memories[self._update_names[key]])
        elif self._last and self._last.updates.get(key) is arrays.memories[name]:
            self._last.updates[key] = arrays.memories[name].copy()
        return arrays.memories[name]

    def _invalidate(self, keys: Collection[str]) -> None:
        for program in self._fast.values():
            program.invalidate(keys)
        if "open" in vars(self):
            self.open.invalidate(keys)

    def _begin_pass(self) -> set[Memory]:
        """Take in what the script did since the last pass. Returns the blobs that it may read after this one."""
        self.follow_mode()
        wanted, changed = set(), []
        seen, self._as_last_run = self._as_last_run, {}
        for memory in list(self._exposed):
            if memory in self._keys:
                if memory not in seen or not _same_bits(seen[memory], memory.array):
                    changed.append(self._keys[memory])
                    seen.pop(memory, None)
            elif memory not in self._fed and (memory.is_viewed or self._has_run):
                wanted.add(memory)
            if not memory.is_viewed:
                self._exposed.remove(memory)
            elif memory in self._keys:
                self._as_last_run[memory] = seen[memory] if memory in seen else memory.array.copy()
        if changed:
            self._invalidate(changed)
        self._last, self._shapes_due, self._has_run = None, False, True
        self._warned_of.clear()
        return wanted

    def will_change(self, keys: Collection[str]) -> None:
        """A program is about to write these parameters, which nets that share them must know."""
        self._invalidate(keys)
        for other in self._sharers:
            memories = {self.store.parameters[key] for key in keys}.intersection(other._keys) - other._warned_of
            other._warned_of |= memories
            other._invalidate([other._keys[memory] for memory in memories])
            if other._last:
                other._as_last_run.update({m: m.array.copy() for m in memories if m not in other._as_last_run})

    def forget(self) -> None:
        """No script will ask for the last pass's hidden blobs."""
        self._last = None

    # Passes

    def forward(
        self, positions: range | None = None, also: Iterable[Memory] = (), observer: Observer | None = None
    ) -> None:
        """Run all layers, or those at `positions`. The outputs, and `also`, are then up to date."""
        if positions is None and not observer and self.run(self.forward_pass, also):
            return
        if positions not in (None, self._everything):
            self._catch_up()
        self._begin_pass()
        self.will_change(self._mutable)
        try:
            self.open.forward(
                self._everything if positions is None else positions,
                self.store.blobs,
                self.store.arrays,
                observer=observer,
            )
        except IndexFault as fault:
            raise self._naming_its_record(fault) from None

    def backward(self, positions: range | None = None, observer: Observer | None = None) -> None:
        self._catch_up()
        self.catch_up_diffs()
        for key in self._update_names:
            self.parameter_diff(key)
        self._begin_pass()
        self.open.backward(
            self._everything if positions is None else positions, self.store.blobs, self.store.arrays, observer
        )

    def run(
        self,
        program: WholeNet,
        also: Iterable[Memory] = (),
        learned: Collection[str] = (),
        interludes: Interluder | None = None,
    ) -> bool:
        """Run a fast program, which may update the `learned` parameters. False if it would hide what must be seen."""
        if not self.can_fuse:
            return False
        if wanted := (self._begin_pass().union(also) & self._computed) - self._stored:
            if len(self._stored) + len(wanted) > self._most_stored:
                return False
            self._stored |= wanted
            self._fast.clear()
        store, is_forward = self.store, program is self.forward_pass
        if program not in self._fast:
            outputs = [name for name, memory in store.blobs.items() if memory in self._stored and memory.name == name]
            fed = self.compiler.net.fed
            self._fast[program] = Variants(
                self.compiler, store.arrays.memories, fed, partial(program, outputs), any_batch=is_forward
            )
        for host in self._before:
            host.forward()
        for memory in self._fed:
            if memory.is_viewed or memory in self._computed:
                self._as_last_run[memory] = memory.array.copy()
        state = {name: store.arrays.memories[name].copy() for name in store.recalled if name in store.arrays}
        if learned or self._mutable:
            self.will_change([*learned, *self._mutable])
        try:
            run_into(self._fast[program], store.blobs, store.arrays, self._look_ahead, interludes)
        except IndexFault as fault:
            raise self._naming_its_record(fault) from None
        self._last = _Pass(state, lacks_diffs=not is_forward)
        for host in self._after:
            host.forward()
        return True

    def _look_ahead(self) -> None:
        for host in self.store.sources:
            host.look_ahead()

    def sessions(self, program: WholeNet) -> list[Session]:
        """What a fast program has been compiled to so far."""
        return list(self._fast[program].sessions) if program in self._fast else []

    def replaced_diffs(self) -> None:
        """A program has written the learned parameters' diffs anew."""
        self._stale_diffs.clear()

    def updated(self, names: Mapping[str, str]) -> None:
        """A solver has subtracted from each parameter the array of this name."""
        arrays, self._update_names = self.store.arrays.memories, names
        for key, name in names.items():
            if (diff := arrays.get(diff_name(key))) is not None and diff is not arrays[name]:
                if diff.is_viewed or not self.can_fuse:  # Python layers hold their diffs
                    diff.assign(arrays[name])
                else:
                    self._stale_diffs.add(key)
        if self._last:
            self._last.updates = {key: arrays[name] for key, name in names.items()}
        for memory in self._as_last_run.keys() & self._keys:
            self._as_last_run[memory][...] = memory.array

    def _naming_its_record(self, fault: IndexFault) -> Error:
        for host in self.store.sources:
            for top in host.tops[::-1]:
                for place in np.argwhere(np.trunc(top.array) == np.trunc(fault.index))[:1]:
                    record = quoted(host.source.keys()[place[0]])
                    return Error(f"{fault}; it is in record {record} of layer {quoted(host.name)}")
        return fault

    # Replays, which change nothing but what was missing

    def _catch_up(self) -> None:
        if self._last and self._last.lacks_data:
            with self._as_it_was(self._last, hidden=self._stored) as (memories, arrays):
                self.open.forward(self._everything, memories, arrays, replaying=True)
            self._last.lacks_data = False

    def catch_up_diffs(self) -> None:
        if self._last and self._last.lacks_diffs:
            with self._as_it_was(self._last, hidden=self._computed) as (memories, arrays):
                self.open.forward(self._everything, memories, arrays, replaying=True)
                self.open.backward(self._everything, memories, arrays)
            self._last.lacks_diffs = False

    @contextmanager
    def _as_it_was(self, last: _Pass, hidden: Iterable[Memory]) -> Iterator[tuple[Memories, NamedArrays]]:
        """The blobs and arrays of the last pass, with stand-ins for the `hidden` blobs, which must not be written."""
        stand_ins = {memory: Memory(memory.name) for memory in hidden}
        stand_ins |= {
            memory: Memory(memory.name, self._as_last_run.get(memory, memory.array).copy()) for memory in self._fed
        }
        now = {m: m.array.copy() for m, key in self._keys.items() if m in self._as_last_run or key in last.updates}
        keys = [self._keys[memory] for memory in now]
        try:
            for memory, key in zip(now, keys, strict=True):
                update = last.updates[key].read() if key in last.updates else 0
                memory.array[...] = self._as_last_run.get(memory, memory.array) + update
            self.open.invalidate(keys)
            store, kept = self.store, self.store.arrays.memories
            state = {name: kept[name] for name in store.carried if name in kept and name not in store.recalled}
            copies = {name: memory.copy() for name, memory in (state | last.state).items()}
            arrays = NamedArrays({name: kept[name] for name in (*store.parameters, SEED)} | copies)
            yield {name: stand_ins.get(memory, memory) for name, memory in self.store.blobs.items()}, arrays
        finally:
            for memory, values in now.items():
                memory.array[...] = values
            self.open.invalidate(keys)
