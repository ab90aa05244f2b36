"""A compiled net, and loading one from a plan file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from demitasse.report import MemoryPlan, memory_plan
from demitasse.runtime import machine
from demitasse.runtime.executor import Binding, Executor, Shapes
from demitasse.runtime.locks import new_lock
from demitasse.runtime.memory import NamedArrays
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.runtime.plan_file import Stored, read_plan, write_plan
from demitasse.runtime.session import Session
from demitasse.runtime.state import initial_state
from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.files import StrPath, refuse_overwriting
from demitasse.support.sizes import hints, shape_text

_FLOAT32 = np.dtype(np.float32)


class Origin(Protocol):
    """Where a net's programs come from: the compiler, or a plan file."""

    path: StrPath
    threads: int
    gpu: int | None
    inputs: dict[str, tuple[int, ...]]
    pixel_inputs: Sequence[str]
    ignored_inputs: Sequence[str]
    outputs: list[str]
    sources: Sequence[StrPath | None]  # files that saving must not replace

    def bind(self, shapes: Shapes) -> tuple[Session, Binding]: ...

    def describe(self) -> Plan:
        """The plan that would be saved, perhaps without its machine code."""

    def export(self, state: Mapping[str, Array], with_code: bool = True) -> Stored:
        """All that a plan file would hold. Unless it is asked for `with_code`, it may lack its machine code."""


class _LastCall:
    """A copy of a net shares this, as it shares the arena that the binding points into."""

    shapes: list[tuple[int, ...]] | None = None
    executor: Executor
    binding: Binding


class Net:
    """A compiled net. `demitasse.compile` and `demitasse.load` make one; calling it runs it."""

    def __init__(self, origin: Origin, state: NamedArrays) -> None:
        self._origin, self._state = origin, state
        self._names = list(origin.inputs)
        self._lock = new_lock()
        convert = as_floats if origin.gpu is None else partial(_for_gpu, origin.gpu)
        self._converters = [
            (name, partial(_as_pixels, shape[1]) if name in origin.pixel_inputs else convert)
            for name, shape in origin.inputs.items()
        ]
        self._last = _LastCall()

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's name, and the shape that it was declared or compiled with; for pixels, with channels last."""
        return {
            name: (shape[0], *shape[2:], shape[1]) if name in self._origin.pixel_inputs else shape
            for name, shape in self._origin.inputs.items()
        }

    @property
    def outputs(self) -> list[str]:
        return list(self._origin.outputs)

    @property
    def plan(self) -> Plan:
        """What `save` would write, as the compiler's own data, which may change between releases."""
        with self._lock:
            return self._origin.describe()

    @property
    def memory(self) -> MemoryPlan:
        """The kernels and the memory plan. Print it, or read its fields."""
        return memory_plan(self.plan, self._origin.threads)

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        """Run on inputs given by name or in order. Returns new float32 arrays, by output name.

        On a GPU, inputs may be CuPy or PyTorch arrays that are already there; the outputs are then CuPy arrays.
        """
        if arrays or list(named) != self._names:
            named = self._by_name(arrays, named)
        # A run leaves none of this code in the caches, so each line costs microseconds.
        inputs, shapes = {}, []
        for name, convert in self._converters:
            inputs[name] = array = convert(name, named[name])
            shapes.append(array.shape)
        with self._lock:
            if shapes != (last := self._last).shapes:
                self._bind(shapes)
            return last.executor.run(last.binding, inputs, self._state)

    def _bind(self, given: list[tuple[int, ...]]) -> None:
        self._last.shapes = None  # a bind that fails may have freed the last one's arena
        shapes = dict(zip(self._names, given, strict=True))
        for name in self._origin.pixel_inputs:
            batch, height, width, channels = shapes[name]
            shapes[name] = (batch, channels, height, width)
        session, self._last.binding = self._origin.bind(tuple(shapes.values()))
        self._last.executor, self._last.shapes = session.executor, given

    def _by_name(self, arrays: tuple[ArrayLike, ...], named: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
        path, names = self._origin.path, self._names
        given = dict(zip(names, arrays, strict=False))
        if len(arrays) > len(names) or given.keys() & named.keys():
            raise Error(f"{path}: give each of its inputs once: {listed(names)}")
        given.update(named)
        for name in given:
            if name not in names and name not in self._origin.ignored_inputs:
                raise Error(
                    f"{path}: there is no input {quoted(name)}{suggestion(name, names) or '; it has ' + listed(names)}"
                )
        if missing := [name for name in names if name not in given]:
            raise Error(f"{path}: input {listed(missing)} was not given")
        return {name: given[name] for name in names}

    def save(self, path: StrPath) -> None:
        """Write a plan file, which `demitasse.load` runs without a compiler."""
        refuse_overwriting(path, *self._origin.sources)
        with self._lock:
            write_plan(path, self._origin.export(self._state))

    def __repr__(self) -> str:
        return f"<demitasse.Net {quoted(str(self._origin.path))}: {listed(self._names)} to {listed(self.outputs)}>"


def _as_array(name: str, given: ArrayLike) -> Any:
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as error:
        raise Error(f"input {quoted(name)} is not an array of numbers: {error}") from None


def _as_pixels(channels: int, name: str, given: ArrayLike) -> Any:
    array = _as_array(name, given)
    if array.dtype != np.uint8 or array.shape[3:] != (channels,):
        raise Error(
            f"input {quoted(name)} takes uint8 pixels as batch x height x width x {channels}, "
            f"but was given {array.dtype} of shape {shape_text(array.shape)}"
        )
    return np.ascontiguousarray(array)


def as_floats(name: str, given: ArrayLike) -> Array:
    if type(given) is np.ndarray and given.dtype is _FLOAT32 and given.flags.c_contiguous:
        return given
    array: Array = _as_array(name, given)
    if array.dtype.kind not in "fiub":
        raise Error(f"input {quoted(name)} must hold real numbers, not {array.dtype}")
    return array.astype(np.float32, order="C", copy=False)


def _for_gpu(gpu: int, name: str, given: Any) -> Any:
    from demitasse.runtime.gpu import is_on_gpu, open_gpu

    if not is_on_gpu(given):
        return as_floats(name, given)
    try:
        return open_gpu(gpu).import_array(given)
    except (Error, BufferError) as error:
        raise Error(f"input {quoted(name)}: {error}") from None


class _PlanFile:
    def __init__(self, path: StrPath, stored: Stored, session: Session, weights: StrPath | None, gpu: int) -> None:
        program, self._stored = session.plan.main, stored
        self.path, self.threads, self._session = path, session.threads, session
        self.gpu = gpu if session.plan.platform.is_gpu else None
        self.inputs = {name: hints(shape) for name, shape in program.shapes("input").items()}
        self.pixel_inputs: Sequence[str] = session.plan.pixel_inputs
        self.ignored_inputs: Sequence[str] = session.plan.ignored_inputs
        self.outputs = list(program.shapes("output"))
        self.sources: Sequence[StrPath | None] = [weights]

    def bind(self, shapes: Shapes) -> tuple[Session, Binding]:
        try:
            return self._session, self._session.executor.bind(shapes)
        except Error as error:
            raise Error(f"{self.path}: {error}") from None

    def describe(self) -> Plan:
        return self._session.plan

    def export(self, state: Mapping[str, Array], with_code: bool = True) -> Stored:
        return replace(self._stored, state=state)


def load(
    path: StrPath, weights: StrPath | None = None, *, threads: int | None = None, device: str | None = None
) -> Net:
    """Load a plan file. `weights` is for a plan compiled without them, or replaces those that it has.

    A plan runs on the kind of device that it was compiled for; `device="cuda:1"` chooses among GPUs.
    Of several x86-64 levels, it takes the best that this processor has.
    It holds machine code, which this runs: load only plans that you trust.
    """
    stored = read_plan(path)
    plan, state, gpu = stored.best_here(), NamedArrays(stored.state), machine.gpu_number(device or "cpu")
    if device and plan.platform.is_gpu == (gpu is None):
        raise Error(f"{path}: it was compiled for {plan.platform.target}, so it cannot run on {quoted(device)}")
    gpu = gpu or 0
    plan.platform.check(str(path), gpu)
    parameters, prepared = stored.parameters, stored.prepared
    if weights is not None:
        from demitasse.protos.matching import match_all_weights
        from demitasse.protos.weights import read_weights

        parameters, prepared = match_all_weights(plan.slots, read_weights(weights), str(weights), plan.constants), None
        state = initial_state(parameters, plan.main.shapes("state"))
    if parameters is None and prepared is None:
        raise Error(f"{path}: it was compiled without weights; give them with --weights (weights=)")
    session = Session(plan, machine.thread_count(threads), prepared, gpu)
    if parameters is not None:
        session.prepare(parameters)
    stored = replace(stored, parameters=parameters) if stored.fallbacks else replace(stored, prepared=session.prepared)
    session.executor  # noqa: B018 (loads the machine code now, so that a failure to is reported here)
    return Net(_PlanFile(path, stored, session, weights, gpu), state)
