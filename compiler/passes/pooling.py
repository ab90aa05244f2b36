"""Max pooling: moved up to the convolution before it, where it can be fused, or joined to its gradient's search."""

from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value


def halves(pool: Value) -> bool:
    """Whether a value is the maximum of each 2x2 block of an input that they cover exactly."""
    match pool:
        case Value(ops.Pool("max", windows), (x,)):
            tiling = all((w.size, w.stride, w.before) == (2, 2, 0) for w in windows)
            return tiling and tuple(2 * extent for extent in pool.shape[2:]) == x.shape[2:]
    return False


def pool_first(value: Value, rewriting: Rewriting) -> Value | None:
    """max(f(x)) == f(max(x)) for an f that never decreases and is the same at every pixel."""
    if not halves(value):
        return None
    between, x = [], value.inputs[0]
    while x.op in (Map("add"), Map("max"), Map("min")) and rewriting.has_one_user(x):
        if set(x.inputs[1].shape[2:]) - {1} or x.inputs[0].shape != x.shape:
            return None
        between.append(x)
        x = x.inputs[0]
    if not (between and isinstance(x.op, ops.Conv) and rewriting.has_one_user(x)):
        return None
    pooled = rewriting.redo(value, value.op(x))
    for step in reversed(between):
        pooled = rewriting.redo(step, step.op(pooled, step.inputs[1]))
    return pooled


def hoist_pooling(graph: Graph) -> Graph:
    return graph.rewrite(pool_first)


def pair_maxima(graph: Graph) -> Graph:
    """Pooling notes where its maxima were as it finds them, so that backward need neither keep nor read its input."""
    searches = [(value.inputs[0], value.op.windows) for value in graph if isinstance(value.op, tuned.ArgMax)]
    # An input with further users is usually kept anyway, and the taps would only take memory for longer.
    wanted = {(x, windows) for x, windows in searches if len(graph.users(x)) == 2}
    found: dict[tuple[Value, tuple[ops.Window, ...]], Value] = {}

    def rule(value: Value, rewriting: Rewriting) -> Value | None:
        match rewriting.visiting:
            case Value(tuned.Stencil(windows, function="max"), (x,)) if (x, windows) in wanted:
                found[x, windows] = tuned.MaxAndArg(windows)(*value.inputs)
                return build.narrow(found[x, windows], 0, 0, x.shape[0])
            case Value(tuned.ArgMax(windows), (x,)) if (x, windows) in found:
                return build.narrow(found[x, windows], 0, x.shape[0], x.shape[0])
        return None

    return graph.rewrite(rule)
