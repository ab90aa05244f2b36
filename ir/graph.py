"""A program's values in the order they are computed, as a networkx graph, and the one way to rewrite it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from demitasse.ir.value import Value

if TYPE_CHECKING:
    import networkx as nx

type Origins = frozenset[int]  # positions of the layers that a value does the work of


def new_values(roots: Iterable[Value], known: Container[Value]) -> list[Value]:
    """The values that `roots` need beyond the `known` ones, each after its inputs."""
    found: dict[Value, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, ready = pending.pop()
        if ready:
            found[value] = None
        elif value not in known and value not in found:
            pending.append((value, True))
            pending.extend((needed, False) for needed in reversed(value.inputs))
    return list(found)


class Graph:
    """Immutable. `results` are the Output and Assign values; `origins` has every value, in order."""

    def __init__(self, results: Iterable[Value], origins: Mapping[Value, Origins] | None = None) -> None:
        self.results = tuple(results)
        self.origins = dict(origins or {})
        self.origins.update(dict.fromkeys(new_values(self.results, self.origins), frozenset()))

    def __iter__(self) -> Iterator[Value]:
        return iter(self.origins)

    def __reversed__(self) -> Iterator[Value]:
        return reversed(self.origins)

    def __len__(self) -> int:
        return len(self.origins)

    @cached_property
    def dag(self) -> nx.DiGraph[Value]:
        """An edge leads from each value to each of its users."""
        import networkx as nx

        dag: nx.DiGraph[Value] = nx.DiGraph()
        dag.add_nodes_from(self)
        dag.add_edges_from((needed, value) for value in self for needed in value.inputs)
        return dag

    def users(self, value: Value) -> list[Value]:
        return list(self.dag.successors(value))

    def without_dead(self) -> Graph:
        live = set(self.results)
        for value in reversed(self):
            if value in live:
                live.update(value.inputs)
        if len(live) == len(self):
            return self
        return Graph(self.results, {value: origins for value, origins in self.origins.items() if value in live})

    def rewrite(self, rule: Rule) -> Graph:
        """Offer each value, over its rewritten inputs, to `rule`, which returns an equal value or None."""
        rewriting = Rewriting(self)
        for value in self:
            rewriting.visit(value, rule)
        if not rewriting.changed:
            return self
        return Graph((rewriting.current[result] for result in self.results), rewriting.origins).without_dead()

    def verify(self) -> None:
        """Raise ValueError unless every value follows its inputs and has the shape that its op gives."""
        seen: set[Value] = set()
        for value in self:
            if not seen.issuperset(value.inputs):
                raise ValueError(f"{value} comes before one of its inputs")
            if value.op(*value.inputs).shape != value.shape:
                raise ValueError(f"{value} does not have the shape that its op gives")
            seen.add(value)


class Rewriting:
    """A rewrite in progress, as its rule sees it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.current: dict[Value, Value] = {}
        self.origins: dict[Value, Origins] = {}
        self.changed = False
        self._stands_for: dict[Value, list[Value]] = {}
        self._redone: dict[Value, Origins] = {}
        self.visiting: Value

    def users(self, value: Value) -> list[Value]:
        """The users that `value` had before this rewrite; none if the rewrite made it along the way."""
        originals = self._stands_for.get(value) or ([] if value in self.origins else [self.visiting])
        return [user for original in originals for user in self.graph.users(original)]

    def has_one_user(self, value: Value) -> bool:
        return len(self.users(value)) <= 1

    def redo(self, old: Value, new: Value) -> Value:
        """Note that `new` does the work of `old`, for a rule that reaches further back than its value's inputs."""
        self._redone[new] = self.origins[old] if old in self.origins else self.graph.origins[self.visiting]
        return new

    def visit(self, original: Value, rule: Rule) -> None:
        self.visiting = original
        inputs = tuple(map(self.current.__getitem__, original.inputs))
        value = original if inputs == original.inputs else Value(original.op, inputs, original.shape)
        origins = self.graph.origins[original]
        replacement = rule(value, self) or value
        if replacement is value:
            self.origins[value] = origins
        else:
            if replacement.shape != value.shape:
                raise ValueError(f"a rewrite turned {value} into {replacement}")
            self.changed = True
            made = new_values([replacement], self.origins)
            kept = {replacement, *(needed for new in made for needed in new.inputs)}
            origins = origins.union(*(self.origins[old] for old in inputs if old not in kept and old.inputs))
            self.origins.update({new: self._redone.get(new, origins) for new in made})
            if not made:
                self.origins[replacement] |= origins
        self.current[original] = replacement
        self._stands_for.setdefault(replacement, []).append(original)


type Rule = Callable[[Value, Rewriting], Value | None]
