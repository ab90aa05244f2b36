"""The programs that training needs: a whole step, its two halves, and one layer's backward pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from functools import reduce as fold
from operator import add

from demitasse.compiler.definition import NetDefinition
from demitasse.compiler.gradients import differentiate
from demitasse.compiler.layers.context import Effects
from demitasse.compiler.lowering import Lowered, Trace
from demitasse.compiler.needs import Need, backward_needs
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.solvers import SOLVER_TYPES
from demitasse.ir import build, ops
from demitasse.ir.graph import Graph
from demitasse.ir.value import Value
from demitasse.protos.schema import Message
from demitasse.support.sizes import Shape

# Names of a training program's state. Those of parameters end in "]" or "'", so none of these is one.
RATE = "rate"
NORM = "gradient norm"

_Loss = tuple[Value, float]  # a top and its weight


def diff_name(name: str) -> str:
    return f"{name} diff"


def data_name(name: str) -> str:
    return f"{name} data"


def history_name(key: str, index: int) -> str:
    return f"{key} history{index}"


def _frozen(needs: Iterable[tuple[int, Need]]) -> set[tuple[int, int]]:
    return {(position, index) for position, need in needs for index, wanted in enumerate(need.blobs) if not wanted}


def _accumulated(gradients: Mapping[str, Value]) -> dict[Value, Value]:
    sums = {ops.State(g.shape, diff_name(key))(): g for key, g in gradients.items()}
    return {total: total + g for total, g in sums.items()}


def _gradients(
    trace: Trace, seeds: list[tuple[Value, Value]], also: Sequence[Value] = ()
) -> tuple[dict[str, Value], list[Value]]:
    """Of the learned parameters that the seeds reach, and of the sources in `also`."""
    sources = {key: source for key, source in trace.effects.sources.items() if key in trace.parameters.by_key}
    found = differentiate(trace.origins, seeds, [*sources.values(), *also])
    by_key = {key: found[source] for key, source in sources.items() if source in found}
    return by_key, [found.get(source) or build.full(source.shape, 0) for source in also]


def _backward(trace: Trace, losses: Sequence[_Loss]) -> dict[str, Value]:
    return _gradients(trace, [(top, build.full(top.shape, weight)) for top, weight in losses])[0]


def _rate_if_finite(losses: Sequence[_Loss]) -> Value:
    """The rate, from a table of one. A loss that is not finite is the index, and stops the run like a bad label."""
    loss = fold(add, (build.total(top) * weight for top, weight in losses), build.full((), 0))
    index = build.where(loss * 0 < 1, 0, loss)
    table = build.reshape(ops.State((), RATE)(), (1,))
    return build.reshape(ops.Gather(0)(table, build.reshape(index, (1,))), ())


def lower_backward(
    net: NetDefinition, parameters: Parameters, position: int, need: Need, inputs: Mapping[str, Shape]
) -> Lowered:
    """From one layer's bottoms and its tops' diffs to its bottoms' diffs. It adds to its parameters' diffs."""
    layer = net.layers[position]
    trace = Trace(net, parameters, {}, Effects(frozen=_frozen([(position, need)])))
    for name in layer.bottoms:
        trace.inputs[data_name(name)] = inputs[data_name(name)]
        trace.blobs[name] = ops.Input(inputs[data_name(name)], data_name(name))()
    wanted = {name: trace.blobs[name] for name, needed in zip(layer.bottoms, need.bottoms, strict=True) if needed}
    trace.record(trace.blobs.values())
    seeds = []
    for name, top in zip(layer.tops, trace.add(position), strict=True):
        trace.inputs[diff_name(name)] = top.shape
        seeds.append((top, ops.Input(top.shape, diff_name(name))()))
    by_key, bottoms = _gradients(trace, seeds, list(wanted.values()))
    return trace.finish(dict(zip(map(diff_name, wanted), bottoms, strict=True)), _accumulated(by_key), True)


@dataclass(frozen=True, eq=False)
class Training:
    """One net under one solver's settings."""

    net: NetDefinition
    parameters: Parameters
    settings: Message
    ranks: int = 1  # whose gradients have been added together by the time of an update

    @cached_property
    def learned(self) -> list[str]:
        return [key for key, parameter in self.parameters.by_key.items() if parameter.lr_mult]

    def update_name(self, key: str) -> str:
        """The state that holds what the last update subtracted."""
        return history_name(key, 0) if SOLVER_TYPES[self.settings.type].update_is_history else diff_name(key)

    def step(self, outputs: Sequence[str], inputs: Mapping[str, Shape]) -> Lowered:
        """Forward, backward and update. A loss that is not finite ends it before the update: see `_rate_if_finite`."""
        trace = self._trace(inputs)
        losses = self._forward(trace)
        rates = self._rates(trace, _rate_if_finite(losses))  # now, so that each update can follow its gradient at once
        return self._finish(trace, outputs, self._updates(trace, rates, _backward(trace, losses)))

    def gradients(self, outputs: Sequence[str], inputs: Mapping[str, Shape]) -> Lowered:
        """Forward and backward, replacing the learned parameters' diffs."""
        trace = self._trace(inputs)
        found = _backward(trace, self._forward(trace))
        shapes = {key: self.parameters.by_key[key].shape for key in self.learned}
        diffs = {ops.State(s, diff_name(key))(): found.get(key) or build.full(s, 0) for key, s in shapes.items()}
        return self._storing_diffs_early(self._finish(trace, outputs, diffs))

    def accumulate(self, outputs: Sequence[str], inputs: Mapping[str, Shape]) -> Lowered:
        """Forward and backward, adding to the diffs."""
        trace = self._trace(inputs)
        sums = _accumulated(_backward(trace, self._forward(trace)))
        return self._storing_diffs_early(self._finish(trace, outputs, sums))

    def update(self, inputs: Mapping[str, Shape]) -> Lowered:
        """The update alone, from the diffs."""
        trace = self._trace({})
        diffs = {key: ops.State(parameter.shape, diff_name(key))() for key, parameter in self.parameters.by_key.items()}
        trace.effects.sources.update({diff_name(key): diff for key, diff in diffs.items()})
        return self._finish(trace, (), self._updates(trace, self._rates(trace, ops.State((), RATE)()), diffs))

    def _storing_diffs_early(self, lowered: Lowered) -> Lowered:
        """Each diff is written as soon as its gradient is known, so that it can travel while backward goes on."""
        graph, names = lowered.graph, set(map(diff_name, self.learned))
        places = {value: place for place, value in enumerate(graph)}
        moved: set[Value] = set()
        for value in graph:
            if (isinstance(value.op, ops.State) and value.op.name in names) or not moved.isdisjoint(value.inputs):
                places[value] = max((places[needed] for needed in value.inputs), default=0)
                moved.add(value)
        origins = {value: graph.origins[value] for value in sorted(graph, key=places.__getitem__)}
        return replace(lowered, graph=Graph(graph.results, origins))

    def _trace(self, inputs: Mapping[str, Shape]) -> Trace:
        return Trace(self.net, self.parameters, inputs, Effects(set(self.learned), _frozen(enumerate(self._needs))))

    @cached_property
    def _needs(self) -> list[Need]:
        return backward_needs(self.net, self.parameters)

    def _forward(self, trace: Trace) -> list[_Loss]:
        losses = []
        for position, (layer, need) in enumerate(zip(self.net.layers, self._needs, strict=True)):
            if layer.tops:
                weighted = zip(trace.add(position, need.bottoms), layer.loss_weights, strict=False)
                losses += [(top, weight) for top, weight in weighted if weight]
        return losses

    def _rates(self, trace: Trace, rate: Value) -> dict[float, Value]:
        rates = {
            multiplier: rate * multiplier
            for multiplier in {self.parameters.by_key[key].lr_mult: 0 for key in self.learned}
        }
        trace.record(rates.values())
        return rates

    def _updates(self, trace: Trace, rates: dict[float, Value], gradients: dict[str, Value]) -> dict[Value, Value]:
        p, kind = self.settings, SOLVER_TYPES[self.settings.type]
        assignments: dict[Value, Value] = {}
        factor: Value | float = 1 / (p.iter_size * self.ranks)

        def state(name: str, shape: Shape) -> Value:
            return trace.effects.sources.setdefault(name, ops.State(shape, name)())

        if p.clip_gradients >= 0 and gradients:
            norm = build.sqrt(fold(add, (build.total(g * g) for g in gradients.values())))
            norm = norm / self.ranks if self.ranks > 1 else norm
            factor = build.where(norm > p.clip_gradients, p.clip_gradients / norm, 1) * factor
            assignments[state(NORM, ())] = norm
        for key in self.learned:
            parameter = self.parameters.by_key[key]
            weights, decay = state(key, parameter.shape), p.weight_decay * parameter.decay_mult
            g = gradients[key] * factor if key in gradients else build.full(parameter.shape, 0)
            if decay:
                g = g + (build.sign(weights) if p.regularization_type == "L1" else weights) * decay
            history = [state(history_name(key, index), parameter.shape) for index in range(kind.histories)]
            update, *remembered = kind.rule(p, rates[parameter.lr_mult], g, *history)
            assignments.update(zip(history, remembered, strict=True))
            assignments[state(self.update_name(key), parameter.shape)] = update
            assignments[weights] = weights - update
            trace.record([update, *remembered, assignments[weights]], *trace.origins.get(weights, ()))
        return assignments

    def _finish(self, trace: Trace, outputs: Sequence[str], assignments: dict[Value, Value]) -> Lowered:
        return trace.finish(
            {name: trace.blobs[name] for name in outputs}, trace.effects.assignments | assignments, True
        )
