"""The passes in order: from a lowered graph to a plan."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demitasse.codegen.cache import build_libraries
from demitasse.codegen.emit import runner_source
from demitasse.codegen.toolchain import find_toolchain
from demitasse.compiler.assembly import assemble
from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.options import Options, native_target
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.passes.algorithms import choose_algorithms
from demitasse.compiler.passes.decompose import decompose
from demitasse.compiler.passes.fold import fold_constants
from demitasse.compiler.passes.fusion import fuse
from demitasse.compiler.passes.layout import insert_copies
from demitasse.compiler.passes.pooling import hoist_pooling
from demitasse.compiler.passes.simplify import simplify
from demitasse.compiler.passes.static import split_prepare
from demitasse.compiler.passes.storage import assign_storage
from demitasse.compiler.passes.strides import hoist_strides
from demitasse.ir import ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.schedule import Schedule
from demitasse.ir.text import graph_text
from demitasse.ir.value import Value
from demitasse.runtime import machine
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.support.sizes import hints


def optimize(graph: Graph, options: Options) -> Graph:
    graph = decompose(fold_constants(simplify(graph)))
    graph = hoist_pooling(hoist_strides(graph))
    return simplify(choose_algorithms(graph, options.target, options.threads, options.tuning))


def schedule(graph: Graph) -> Schedule:
    return fuse(*assign_storage(*insert_copies(graph)))


def _name_constants(graph: Graph) -> tuple[Graph, dict[str, Array]]:
    """Constants reach the prepare program as parameters do."""
    constants = {}

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        if not isinstance(value.op, ops.Constant):
            return None
        name = f"constant {hashlib.sha256(value.op.data).hexdigest()[:16]}"
        constants[name] = np.frombuffer(value.op.data, np.float32).reshape(hints(value.shape))
        return ops.Parameter(value.shape, name)()

    return graph.rewrite(rule), constants


@dataclass(frozen=True)
class Compiler:
    net: NetDefinition
    parameters: Parameters
    options: Options

    def generate(self, lowered: Lowered) -> Plan:
        """A plan with source but no machine code yet."""
        return self._plan(lowered, *split_prepare(optimize(lowered.graph, self.options)))

    def build(self, plans: Sequence[Plan]) -> list[Plan]:
        """The same plans with their machine code."""
        toolchain = find_toolchain(self.options.target, machine.architecture())
        sources = [source for plan in plans for source in plan.sources]
        libraries = build_libraries(sources, toolchain, machine.usable_cores(), self.options.progress)
        return [replace(plan, libraries=tuple(libraries[source] for source in plan.sources)) for plan in plans]

    def native_preparer(self, lowered: Lowered) -> Plan:
        """A plan that only prepares weights: on this machine, for a target that it cannot run."""
        prepare, _ = split_prepare(optimize(lowered.graph, self.options))
        native = replace(self, options=replace(self.options, target=native_target()))
        return native.build([native._plan(lowered, prepare, Graph([]))])[0]

    def _plan(self, lowered: Lowered, prepare: Graph, main: Graph) -> Plan:
        layers, scheduled = self.net.layers, schedule(main)
        prepare, constants = _name_constants(prepare)
        sources = {runner_source(): 0}
        program = assemble(scheduled, lowered.inputs, self.options, layers, sources)
        return Plan(
            name=self.net.name,
            platform=self.options.platform,
            main=replace(program, guards=lowered.guards),
            prepare=assemble(schedule(prepare), {}, self.options, layers, sources),
            slots=tuple(self.parameters.slots),
            caffe_bytes=4 * lowered.caffe_floats,
            ignored_inputs=self.net.ignored_inputs,
            constants=constants | self.parameters.written,
            libraries=(),
            sources=tuple(sources),
            ir=graph_text(scheduled.graph, lambda position: layers[position].proto.name),
        )
