"""Moving whatever depends on weights alone into a *prepare* program, which runs only when they change."""

from demitasse.ir import ops
from demitasse.ir.graph import Graph, Rewriting, new_values
from demitasse.ir.value import Scalar, Value
from demitasse.support.sizes import Expr


class Static:
    """Tells whether a value is the same on every run, whatever the inputs and their sizes."""

    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}

    def __call__(self, value: Value) -> bool:
        for new in new_values([value], self._known):
            self._known[new] = not self._varies(new) and all(map(self._known.__getitem__, new.inputs))
        return self._known[value]

    @staticmethod
    def _varies(value: Value) -> bool:
        match value.op:
            case ops.Input() | ops.State() | ops.Output() | ops.Nonzero() | Scalar(Expr()):
                return True
            case ops.Slice(starts) if any(isinstance(start, Expr) for start in starts):
                return True
        return any(isinstance(size, Expr) for size in value.shape)


def _takes_no_memory(value: Value) -> bool:
    """Storing it would only spell out numbers that the code has anyway, or repeat elements."""
    while isinstance(value.op, ops.View):
        if isinstance(value.op, ops.Broadcast | ops.Unfold):
            return True
        value = value.inputs[0]
    return isinstance(value.op, Scalar | ops.Positions)


def split_prepare(graph: Graph) -> tuple[Graph, Graph]:
    """The prepare program, and the main one, which reads its outputs as `Prepared` sources."""
    is_static = Static()
    stays: set[Value] = set()
    for value in reversed(graph):
        if not is_static(value) or (_takes_no_memory(value) and not stays.isdisjoint(graph.users(value))):
            stays.add(value)
    # Numbered in the order of use, which becomes their order in memory.
    frontier = dict.fromkeys(needed for value in graph if value in stays for needed in value.inputs)
    names = {value: f"prepared{number}" for number, value in enumerate(v for v in frontier if v not in stays)}
    results = {value: ops.Output(name)(value) for value, name in names.items()}
    # Each is stored as soon as it is known, or every layer's would wait in the arena until the end.
    order = (each for value in graph for each in filter(None, (value, results.get(value))))
    prepare = Graph(results.values(), {value: graph.origins.get(value, frozenset()) for value in order}).without_dead()

    def read_prepared(value: Value, rewriting: Rewriting) -> Value | None:
        name = names.get(rewriting.visiting)
        return ops.Prepared(value.shape, name)() if name else None

    return prepare, graph.rewrite(read_prepared)
