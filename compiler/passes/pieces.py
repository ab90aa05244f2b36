"""Taking a large batch through each stage in pieces, so that what its layers pass on stays in cache."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise

from demitasse.compiler.passes.stages import WINDOWED, StageFinder, image_inputs, image_positions, sums_images
from demitasse.ir import build, ops, tuned
from demitasse.ir.graph import Graph, Origins, Rewriting, new_values
from demitasse.ir.ops import replaced
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import Size, hint, minimum

_MOST_COPIES = 256  # of windowed operations, as each takes time to compile
_CACHES = 1.5  # a piece's largest value, over the threads' second-level caches: measured, and 4 is little worse
_LEAST_PIECES = 3


class _Splitter:
    def __init__(self, graph: Graph, batch: Size, count: int, stages: list[list[Value]]) -> None:
        self.graph, self.batch, self.stages, size = graph, batch, stages, batch // count
        # The first pieces take one more image each, so that none grows as the batch shrinks, and nor does the arena.
        inner = (i * size + minimum(i, batch - count * size) for i in range(1, count))
        self.spans = [(start, end - start) for start, end in pairwise([0, *inner, batch])]
        self.members = {value for stage in stages for value in stage}
        self.origins: dict[Value, Origins] = {}
        self.wholes: dict[Value, Value] = {}
        self.pieces: list[dict[Value, Value]] = [{} for _ in self.spans]
        # Functions of sources and of earlier pieces, such as masks, are computed where each piece needs them.
        self.cheap = {value for value in graph if not value.inputs}
        for value in graph:
            is_free = isinstance(value.op, Map | ops.View) and (images := image_inputs(value, batch))
            if (is_free and self.cheap.issuperset(images)) or (value in self.members and not sums_images(value)):
                self.cheap.add(value)

    def record(self, new: Value, original: Value) -> Value:
        self.origins.update(dict.fromkeys(new_values([new], self.origins), self.graph.origins[original]))
        return new

    def add_whole(self, value: Value) -> None:
        """Most are never used, and so never computed."""
        if value not in self.members or isinstance(value.op, ops.View):
            whole = Value(value.op, tuple(self.wholes[needed] for needed in value.inputs), value.shape)
            self.wholes[value] = self.record(whole, value)
        elif not sums_images(value):
            self.wholes[value] = self.record(ops.Concat(0)(*(piece[value] for piece in self.pieces)), value)

    def add_piece(self, value: Value, piece: dict[Value, Value], start: Size, size: Size) -> None:
        op, positions = value.op, image_positions(value, self.batch)
        if isinstance(op, ops.Reshape | ops.Broadcast | ops.Slice):
            op = replace(op, shape=replaced(op.shape, 0, size))
        inputs = (
            (piece.get(x) or build.narrow(self.wholes[x], 0, start, size)) if position in positions else self.wholes[x]
            for position, x in enumerate(value.inputs)
        )
        # A piece may be one image, which leaves nothing to sum over.
        part = build.reduce(op.function, next(inputs), op.axes) if isinstance(op, ops.Reduce) else op(*inputs)
        self.record(part, value)
        if not sums_images(value):
            piece[value] = part
        elif value in self.wholes:
            self.wholes[value] = self.record(tuned.RunningSum()(self.wholes[value], part), value)
        else:
            self.wholes[value] = part

    def add_stage(self, stage: list[Value]) -> None:
        needed = set(stage)
        for value in reversed(self.graph):
            if value in needed:
                images = image_inputs(value, self.batch)
                needed.update(x for x in images if x.inputs and x in self.cheap and x not in self.pieces[0])
        body = [value for value in self.graph if value in needed]
        for piece, span in zip(self.pieces, self.spans, strict=True):
            for value in body:
                self.add_piece(value, piece, *span)

    def split(self) -> Graph:
        """Each stage runs where its last value stood, and whatever needs it waits until then."""
        ends = {stage[-1]: stage for stage in self.stages}
        waiting: dict[Value, None] = {}
        for value in self.graph:
            overtakes = waiting and isinstance(value.op, ops.Assign)  # a reader of its target may be waiting
            if value in self.members or overtakes or not waiting.keys().isdisjoint(value.inputs):
                waiting[value] = None
            else:
                self.add_whole(value)
            if value in ends:
                self.add_stage(ends[value])
                for each in waiting:
                    self.add_whole(each)
                waiting = {}
        return Graph((self.wholes[result] for result in self.graph.results), self.origins).without_dead()


def in_pieces(graph: Graph, cache_bytes: int, force: bool = False) -> Graph:
    """`cache_bytes` is what the threads have together. With `force`, for tests, any batch is cut in two."""
    images = [value.inputs[0] for value in graph if isinstance(value.op, WINDOWED)]
    if not images or any(isinstance(value.op, ops.Nonzero) for value in graph):
        return graph
    largest, room = max(images, key=lambda value: hint(value.count)), int(_CACHES * cache_bytes) // 4
    batch = largest.shape[0]
    count = min(2 if force else -(-hint(largest.count) // room), hint(batch))
    if count < 2:
        return graph
    stages = StageFinder(graph, batch, count, 0 if force else _LEAST_PIECES * room, room // 4).stages()
    copies = sum(isinstance(value.op, WINDOWED) for stage in stages for value in stage)
    if not copies or (count := min(count, _MOST_COPIES // copies)) < 2:
        return graph
    return _Splitter(graph, batch, count, stages).split()


def add_before_views(value: Value, rewriting: Rewriting) -> Value | None:
    """view(a) + view(b) == view(a + b), so a running sum is kept in the order in which its terms are made."""
    if not isinstance(value.op, tuned.RunningSum):
        return None
    (a, b), views = value.inputs, []
    while isinstance(a.op, ops.Reshape | ops.Transpose) and a.op == b.op and a.inputs[0].shape == b.inputs[0].shape:
        views.append(a.op)
        (a,), (b,) = a.inputs, b.inputs
    return reduce(lambda x, view: view(x), reversed(views), value.op(a, b)) if views else None


def hoist_running_sums(graph: Graph) -> Graph:
    return graph.rewrite(add_before_views)
