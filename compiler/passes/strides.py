"""Not computing the pixels that a later stride drops."""

from dataclasses import replace

from demitasse.compiler.passes.simplify import merge_common
from demitasse.ir import build, ops
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import ceil_div


def _every(x: Value, steps: tuple[int, ...]) -> Value:
    """`x[::step]` on each axis."""
    if not x.rank:
        return x
    steps = tuple(1 if size == 1 else step for size, step in zip(x.shape, steps, strict=True))
    return build.crop(x, (0,) * x.rank, map(ceil_div, x.shape, steps), steps)


def _is_pointwise(conv: ops.Conv) -> bool:
    return all(window.size == 1 and window.before == window.after == 0 for window in conv.windows)


def expose_stride(value: Value, rewriting: Rewriting) -> Value | None:
    """A 1x1 convolution with stride s is one with stride 1 on x[::s]."""
    match value:
        case Value(ops.Conv(windows) as conv, (x, filters)) if _is_pointwise(conv) and any(
            w.stride > 1 for w in windows
        ):
            unstrided = replace(conv, windows=(ops.Window(1),) * len(windows))
            return unstrided(_every(x, (1, 1, *(window.stride for window in windows))), filters)
    return None


def hoist_stride(value: Value, rewriting: Rewriting) -> Value | None:
    """f(x)[::s] == f(x[::s]) for an elementwise f or a 1x1 convolution; a wider one takes s as its stride."""

    def strided(x: Value, steps: tuple[int, ...], depth: int = 0) -> Value:
        if not rewriting.has_one_user(x) or x.shape != value.inputs[0].shape[:1] + x.shape[1:] or depth > 50:
            return _every(x, steps)
        match x:
            case Value(Map(), inputs):
                return rewriting.redo(x, x.op(*(strided(needed, steps, depth + 1) for needed in inputs)))
            case Value(ops.Conv(windows) as conv, (data, filters)):
                if _is_pointwise(conv):
                    return rewriting.redo(x, conv(strided(data, steps, depth + 1), filters))
                wider = tuple(replace(w, stride=w.stride * step) for w, step in zip(windows, steps[2:], strict=True))
                return rewriting.redo(x, replace(conv, windows=wider)(data, filters))
        return _every(x, steps)

    match value:
        case Value(ops.Slice(steps=(1, 1, *_) as steps) as op, (Value(Map() | ops.Conv()) as x,)):
            if rewriting.has_one_user(x) and min(steps) > 0 and op == _every(x, tuple(steps)).op:
                return strided(x, tuple(steps))
    return None


def hoist_strides(graph: Graph) -> Graph:
    exposed = graph.rewrite(expose_stride)
    return graph if exposed is graph else merge_common(exposed).rewrite(hoist_stride)
