"""Zero-copy Concat and Slice: parts are computed straight into the whole, and views are only offsets and strides."""

from dataclasses import replace

from demitasse.codegen.targets import LINE_FLOATS
from demitasse.compiler.passes.layout import suits
from demitasse.ir import ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.layout import Layout, axis_order, dense, dense_strides, view_layout
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import Size, symbol, symbols


def _any_strides_suit(graph: Graph, value: Value, channels_last: bool) -> bool:
    """Whether its readers could take `value` with gaps between its rows, as it has inside something larger."""
    innermost = axis_order(value.rank, channels_last)[-1]
    strides = tuple(1 if axis == innermost else symbol(f"stride{axis}", 1) for axis in range(value.rank))
    pending = [(value, Layout(value, 0, strides))]
    while pending:
        read, layout = pending.pop()
        for user in graph.users(read):
            if not all(suits(user, position, layout) for position, needed in enumerate(user.inputs) if needed is read):
                return False
            if isinstance(user.op, ops.View) and (viewed := view_layout(user, layout)):
                pending.append((user, viewed))
    return True


def _separate_parts(graph: Graph, channels_last: set[Value]) -> tuple[Graph, set[Value]]:
    """Copy each part of a Concat that cannot live inside it."""
    counts = {str(value.op.count) for value in graph if isinstance(value.op, ops.Nonzero)}
    taken: set[Value] = set()
    rewritten: set[Value] = set()

    def lives_inside(part: Value, whole: Value) -> bool:
        return (
            isinstance(part.op, Map | ops.Gather | ops.Reduce | ops.Concat | tuned.Tuned | tuned.Copy)
            and part not in taken
            and (part in channels_last) == (whole in channels_last)
            # A part may be computed before a size that the data decides is known.
            and not (counts and any(counts & symbols(size) for size in whole.shape))
            and _any_strides_suit(graph, part, part in channels_last)
        )

    def rule(value: Value, rewriting: Rewriting) -> Value:
        original = rewriting.visiting
        if isinstance(value.op, ops.Concat):
            parts = []
            for part, was in zip(value.inputs, original.inputs, strict=True):
                inside = lives_inside(was, original)
                parts.append(part if inside else tuned.Copy(original in channels_last)(part))
                taken.update([was] * inside)
            value = value if tuple(parts) == value.inputs else value.op(*parts)
        if original in channels_last:
            rewritten.add(value)
        return value

    return graph.rewrite(rule), rewritten


def _own(graph: Graph, value: Value, channels_last: bool) -> Layout:
    """Pixels a multiple of 1 kB apart would crowd into a few cache sets, so they get a line between them."""
    if channels_last and value.rank > 2 and set(value.shape[2:]) != {1} and _any_strides_suit(graph, value, True):
        channels = value.shape[1]
        if isinstance(channels, int) and channels % 256 == 0:
            return Layout(value, 0, dense_strides(ops.replaced(value.shape, 1, channels + LINE_FLOATS), True))
    return dense(value, channels_last)


def assign_storage(graph: Graph, channels_last: set[Value]) -> tuple[Graph, dict[Value, Layout]]:
    graph, channels_last = _separate_parts(graph, channels_last)
    layouts: dict[Value, Layout] = {}
    for value in reversed(graph):
        if isinstance(value.op, ops.View | ops.Assign):
            continue
        layout = layouts.get(value) or layouts.setdefault(value, _own(graph, value, value in channels_last))
        if isinstance(value.op, ops.Concat):
            start: Size = 0
            for part in value.inputs:
                layouts[part] = replace(layout, offset=layout.offset + start * layout.strides[value.op.axis])
                start = start + part.shape[value.op.axis]
        elif isinstance(value.op, ops.Output):
            (whole,) = value.inputs
            if isinstance(whole.op, ops.Concat) and whole not in channels_last and graph.users(whole) == [value]:
                layouts[whole] = layout
    for value in graph:
        if isinstance(value.op, ops.View):
            viewed = view_layout(value, layouts[value.inputs[0]])
            assert viewed, "insert_copies comes first"
            layouts[value] = viewed
        elif isinstance(value.op, ops.Assign):
            layouts[value] = layouts[value.inputs[0]]
    return graph, layouts
