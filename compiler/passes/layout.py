"""Choosing row-major or channels-last memory for each value, and copying where a reader cannot take what it gets."""

from demitasse.ir import ops, tuned
from demitasse.ir.graph import Graph, Rewriting
from demitasse.ir.layout import Layout, dense, has_adjacent_channels, is_row_major, view_layout
from demitasse.ir.schedule import elementwise_inputs, occupies_memory
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import hint, product

_FEW_CHANNELS = 32
_ENLARGED = 4  # times, from which turning the smaller image repays a pass over it


def suits(user: Value, position: int, layout: Layout) -> bool:
    """Whether `user` can read its input at `position` from this layout."""
    shape = user.inputs[position].shape
    if isinstance(user.op, ops.View):
        return view_layout(user, layout) is not None
    if isinstance(user.op, tuned.Gemm) and user.op.planar and position == 0:
        return occupies_memory(layout)
    if isinstance(user.op, tuned.Tuned) and position == 0:
        return has_adjacent_channels(shape, layout) and occupies_memory(layout)
    if isinstance(user.op, tuned.Sliding | tuned.Gemv | tuned.Crossed | ops.Irregular):
        return is_row_major(shape, layout) and occupies_memory(layout)
    return occupies_memory(layout) or not (isinstance(user.op, ops.Gather) and position == 0)


def wants_channels_last(graph: Graph) -> set[Value]:
    """The inputs of tuned operations, and the parts that they are concatenated from."""
    wanted: set[Value] = set()
    for value in reversed(graph):
        if isinstance(value.op, tuned.Tuned) and not (isinstance(value.op, tuned.Gemm) and value.op.planar):
            wanted.update(value.inputs if isinstance(value.op, tuned.Correlation) else value.inputs[:1])
        elif isinstance(value.op, ops.Concat) and value in wanted:
            wanted.update(value.inputs)
    return wanted


def _suits_planes(user: Value, image: Value) -> bool:
    """Whether it enlarges the image row by row, or combines few channels, which would leave vectors half empty."""
    match user.op:
        case ops.Gather(2):
            return user.inputs[0] is image and hint(user.count) >= _ENLARGED * hint(image.count)
        case ops.Reduce(axes=(1,)):
            return hint(image.shape[1]) <= _FEW_CHANNELS
    return False


def turned_early(graph: Graph) -> set[Value]:
    """Images on their way out, which must become row-major in any case, and had better do so at once."""
    leaving: set[Value] = set()
    turned: set[Value] = set()
    for value in reversed(graph):
        users = graph.users(value)
        if leaving.issuperset(users):
            if isinstance(value.op, Map | ops.Reduce | ops.Gather | ops.Output):
                leaving.add(value)
            stays_whole = value.rank == 4 and any(user.shape[:2] == value.shape[:2] for user in users)
            if stays_whole and any(_suits_planes(user, value) for user in users):
                turned.add(value)
    return turned


def _lies_channels_last(value: Value, layout: Layout) -> bool:
    is_image = value.rank > 2 and value.shape[1] != 1 and set(value.shape[2:]) != {1}
    return is_image and layout.strides[1] == 1 and occupies_memory(layout)


def _reads_channels_last(value: Value, layouts: dict[Value, Layout]) -> bool:
    read = value.inputs if isinstance(value.op, ops.Gather) else elementwise_inputs(value)
    return any(_lies_channels_last(needed, layouts[needed]) for needed in read)


def is_channels_last(value: Value, layouts: dict[Value, Layout], wanted: bool) -> bool:
    """How a value that is no view lies in memory of its own, given the layouts of its inputs."""
    if isinstance(value.op, Map | ops.Concat | ops.Reduce | ops.Gather):
        return wanted or _reads_channels_last(value, layouts)
    return value.op.channels_last if isinstance(value.op, tuned.Copy) else isinstance(value.op, tuned.Tuned)


def own_layout(value: Value, layouts: dict[Value, Layout], wanted: bool) -> Layout:
    if isinstance(value.op, ops.Assign):
        return layouts[value.inputs[0]]
    if not isinstance(value.op, ops.View):
        return dense(value, is_channels_last(value, layouts, wanted))
    layout = view_layout(value, layouts[value.inputs[0]])
    assert layout, "insert_copies comes first"
    return layout


def _channels_last_order(reshape: Value, layout: Layout) -> tuple[int, ...] | None:
    """An order in which to copy a Reshape's input so that channels that were innermost stay so, as in a shuffle."""
    shape = reshape.inputs[0].shape
    if not isinstance(reshape.op, ops.Reshape) or set(reshape.shape[2:]) <= {1} or shape[:1] != reshape.shape[:1]:
        return None
    for end in range(2, len(shape)):
        if product(shape[1:end]) == reshape.shape[1] != 1 and 1 in layout.strides[1:end]:
            return (0, *range(end, len(shape)), *range(1, end))
    return None


def insert_copies(graph: Graph) -> tuple[Graph, set[Value]]:
    """A graph in which every input suits its user, and those of its values that lie channels-last."""
    wanted, early = wants_channels_last(graph), turned_early(graph)
    layouts: dict[Value, Layout] = {}
    copies: dict[tuple[Value, bool], Value] = {}
    channels_last: set[Value] = set()

    def settle(value: Value, wanted: bool) -> Value:
        layouts[value] = own_layout(value, layouts, wanted)
        if is_channels_last(value, layouts, wanted):
            channels_last.add(value)
        return value

    def suitable(user: Value, position: int) -> Value:
        needed = user.inputs[position]
        if suits(user, position, layouts[needed]):
            return needed
        if order := _channels_last_order(user, layouts[needed]):
            turned = needed
            for op in (ops.Transpose(order), tuned.Copy(), ops.Transpose(tuple(map(order.index, range(len(order)))))):
                turned = settle(op(turned), False)
            if suits(user, position, layouts[turned]):  # sizes left to run time may not be seen to agree
                return turned
        key = (needed, isinstance(user.op, tuned.Tuned) and position == 0)
        if key not in copies:
            copies[key] = settle(tuned.Copy(key[1])(needed), False)
        return copies[key]

    def rule(value: Value, rewriting: Rewriting) -> Value:
        inputs = tuple(suitable(value, position) for position in range(len(value.inputs)))
        value = settle(value if inputs == value.inputs else value.op(*inputs), rewriting.visiting in wanted)
        turns = rewriting.visiting in early and _lies_channels_last(value, layouts[value])
        return settle(tuned.Copy()(value), False) if turns else value

    return graph.rewrite(rule), channels_last
