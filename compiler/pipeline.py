"""The passes in order: from a lowered graph to a plan."""

import hashlib
from dataclasses import replace

import numpy as np

from demitasse.codegen.emit import runner_source
from demitasse.codegen.targets import Target
from demitasse.compiler.assembly import assemble
from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.lowering import Lowered
from demitasse.compiler.options import Options
from demitasse.compiler.passes.algorithms import choose_algorithms
from demitasse.compiler.passes.chains import chain_kernels
from demitasse.compiler.passes.correlations import pair_sums
from demitasse.compiler.passes.decompose import decompose
from demitasse.compiler.passes.fold import fold_constants
from demitasse.compiler.passes.fusion import fuse
from demitasse.compiler.passes.gpu_algorithms import choose_gpu_algorithms
from demitasse.compiler.passes.layout import insert_copies
from demitasse.compiler.passes.levels import level_channels
from demitasse.compiler.passes.pieces import hoist_running_sums, in_pieces
from demitasse.compiler.passes.pooling import hoist_pooling, pair_maxima
from demitasse.compiler.passes.recompute import recompute
from demitasse.compiler.passes.reductions import factor_sums, join_sums_of_products, split_reductions
from demitasse.compiler.passes.simplify import simplify
from demitasse.compiler.passes.static import split_prepare
from demitasse.compiler.passes.storage import assign_storage
from demitasse.compiler.passes.strides import hoist_strides
from demitasse.ir import ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.schedule import Schedule
from demitasse.ir.text import graph_text
from demitasse.ir.value import Value
from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.support.sizes import hints


def optimize(graph: Graph, options: Options, has_gradients: bool = False) -> Graph:
    graph = simplify(factor_sums(graph) if has_gradients else graph)
    graph = decompose(fold_constants(join_sums_of_products(graph) if has_gradients else graph))
    graph = hoist_pooling(hoist_strides(graph))
    if options.target.is_gpu:
        graph = choose_gpu_algorithms(graph, options.target, options.tuning)
    else:
        if options.tuning != "off":
            graph = level_channels(graph)
            graph = in_pieces(graph, options.threads * options.target.l2_bytes, options.tuning == "force")
        graph = hoist_running_sums(choose_algorithms(graph, options.target, options.threads, options.tuning))
        if has_gradients and options.tuning != "off":
            graph = pair_maxima(graph)
    if has_gradients and options.tuning != "off":
        graph = pair_sums(graph, options.target, options.threads, options.tuning == "force")
    graph = simplify(split_reductions(graph))
    return recompute(graph) if has_gradients else graph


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


def plan_for(lowered: Lowered, net: NetDefinition, options: Options, preparing_on: Target | None = None) -> Plan:
    """A plan with source but no machine code, and nothing yet about weight files.

    With `preparing_on`, it only prepares weights: on that target, in the form that the options' target reads.
    """
    prepare, main = split_prepare(optimize(lowered.graph, options, lowered.has_gradients))
    if preparing_on:
        main, options = Graph([]), replace(options, target=replace(preparing_on, precision=options.target.precision))
    scheduled = schedule(main)
    if not options.target.is_gpu and options.tuning != "off":
        scheduled = chain_kernels(scheduled, options.threads, options.target.l2_bytes, options.tuning == "force")
    prepare, constants = _name_constants(prepare)
    sources = {} if options.target.is_gpu else {runner_source(): 0}
    program = assemble(scheduled, lowered.inputs, options, net.layers, sources)
    return Plan(
        platform=options.platform,
        main=program,
        prepare=assemble(schedule(prepare), {}, options, net.layers, sources),
        constants=constants,
        sources=tuple(sources),
        ir=graph_text(scheduled.graph, lambda position: net.layers[position].proto.name),
    )
