"""From a lowered graph to a plan that can run, through the cache."""

import gc
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path

from demitasse.codegen.cache import Cache
from demitasse.codegen.libraries import build_libraries
from demitasse.codegen.targets import Target
from demitasse.codegen.toolchain import HOST_SYSTEM, find_toolchain
from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.options import Options, native_target
from demitasse.compiler.parameters import Parameters
from demitasse.runtime import machine
from demitasse.runtime.plan import Plan
from demitasse.support.sizes import hints

_WORTH_CACHING = 100  # values in a graph


@cache
def _own_version() -> str:
    """Changes whenever any file of the compiler does."""
    folders = [
        Path(import_module(f"demitasse.{name}").__path__[0])
        for name in ("codegen", "compiler", "ir", "runtime", "support")
    ]
    files = sorted(file for folder in folders for pattern in ("*.py", "*.j2") for file in folder.rglob(pattern))
    return repr([(str(file), status.st_size, status.st_mtime_ns) for file in files for status in [file.stat()]])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make millions of objects and next to no cycles. Looking for some was 40% of a deep net's time."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@dataclass(frozen=True)
class Compiler:
    net: NetDefinition
    parameters: Parameters
    options: Options
    pixel_inputs: tuple[str, ...] = ()

    def for_level(self, target: Target) -> "Compiler":
        return replace(self, options=replace(self.options, target=target))

    @_collector_paused()
    def generate(self, lowered: Lowered) -> Plan:
        """A plan with source but no machine code yet."""
        if len(lowered.graph) < _WORTH_CACHING:
            plan = self._run_passes(lowered)
        elif cached := Cache().get(key := self._key(lowered)):
            plan = pickle.loads(cached)  # as trusted as the machine code beside it
        else:
            plan = self._run_passes(lowered)
            Cache().put(key, pickle.dumps(plan))
            Cache().trim()
        return replace(
            plan,
            main=replace(plan.main, guards=lowered.guards),
            constants=plan.constants | self.parameters.written,
            name=self.net.name,
            slots=tuple(self.parameters.slots),
            ignored_inputs=self.net.ignored_inputs,
            pixel_inputs=self.pixel_inputs,
            caffe_bytes=4 * lowered.caffe_floats,
        )

    def _key(self, lowered: Lowered) -> str:
        numbers = {value: number for number, value in enumerate(lowered.graph)}
        values = [(v.op, [numbers[i] for i in v.inputs], sorted(at)) for v, at in lowered.graph.origins.items()]
        inputs = [(name, shape, hints(shape)) for name, shape in lowered.inputs.items()]
        names = [(layer.proto.name, layer.tops) for layer in self.net.layers]
        return repr((_own_version(), replace(self.options, progress=None, gpu=0, levels=()), values, inputs, names))

    def _run_passes(self, lowered: Lowered, preparing_on: Target | None = None) -> Plan:
        from demitasse.compiler.pipeline import plan_for  # with networkx and Jinja2, a third of a cached compile

        return plan_for(lowered, self.net, self.options, preparing_on)

    def build(self, plans: Sequence[Plan], native: Target | None = None) -> list[Plan]:
        """The same plans with their machine code: for the options' target, or for a `native` one."""
        target, system = (native, HOST_SYSTEM) if native else (self.options.target, self.options.system)
        toolchain = find_toolchain(target, machine.architecture(), system)
        sources = [source for plan in plans for source in plan.sources]
        libraries = build_libraries(sources, toolchain, machine.usable_cores(), self.options.progress)
        return [replace(plan, libraries=tuple(libraries[source] for source in plan.sources)) for plan in plans]

    def native_preparer(self, lowered: Lowered) -> Plan:
        """A plan that only prepares weights: on this machine, whatever the target that will read them."""
        return self.build([self._run_passes(lowered, native_target())], native_target())[0]
