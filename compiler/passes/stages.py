"""Finding the runs of layers, or *stages*, that a large batch can pass through a few images at a time.

A stage ends where the whole batch is needed, as by BatchNorm's mean or by a layer with large weights.
"""

from dataclasses import dataclass

from demitasse.ir import ops, tuned
from demitasse.ir.graph import Graph
from demitasse.ir.value import Map, Value
from demitasse.support.sizes import Size, hint

WINDOWED = ops.Conv | ops.ConvFilters | ops.Pool | ops.LRN | tuned.ArgMax | tuned.ChannelSum | tuned.Spread


def sums_images(value: Value) -> bool:
    match value.op:
        case ops.Reduce("sum", axes):
            return 0 in axes
    return isinstance(value.op, ops.ConvFilters)


def image_positions(value: Value, batch: Size) -> list[int]:
    """The inputs whose every image gives that image of the value, or its term of a sum. Empty if images mix."""
    batched = [position for position, needed in enumerate(value.inputs) if needed.shape[:1] == (batch,)]
    if sums_images(value):
        return batched
    if value.shape[:1] != (batch,):
        return []
    match value.op:
        case ops.Conv() | ops.Matmul() | tuned.Spread(function="dot"):
            return [0]
        case ops.Gather(0):
            return [1]
        case ops.Concat(axis):
            return batched if axis else []
        case ops.Transpose(order):
            return [] if order[0] else batched
        case ops.Slice(starts, _, steps):
            return batched if (starts[0], steps[0]) == (0, 1) else []
        case ops.Unfold(windows):
            return batched if len(windows) < value.inputs[0].rank else []
    return batched if isinstance(value.op, Map | ops.Gather | ops.Reduce | ops.View | WINDOWED) else []


def image_inputs(value: Value, batch: Size) -> list[Value]:
    return [value.inputs[position] for position in image_positions(value, batch)]


@dataclass(frozen=True)
class StageFinder:
    graph: Graph
    batch: Size
    pieces: int
    large: int  # elements from which a value is worth keeping out of memory
    cached: int  # weights that cost little to read again

    def _has_small_weights(self, value: Value) -> bool:
        """Each piece goes over them again, which must cost less than going over the images once."""
        if not isinstance(value.op, ops.Conv | ops.Matmul | ops.ConvFilters):
            return True
        weights = hint((value if sums_images(value) else value.inputs[1]).count)
        touched = sum(hint(each.count) for each in (value, *value.inputs))
        return weights * self.pieces <= touched or (weights <= self.cached and not sums_images(value))

    def _stages(self, banned: set[Value]) -> list[list[Value]]:
        stages: list[list[Value]] = []
        current: set[Value] = set()  # what the last stage has in pieces
        waiting: set[Value] = set()  # what is known only once it has ended
        for value in self.graph:
            positions, images = image_positions(value, self.batch), image_inputs(value, self.batch)
            awaits = any(x in waiting or (x in current and i not in positions) for i, x in enumerate(value.inputs))
            follows = not current.isdisjoint(images)
            starts = isinstance(value.op, WINDOWED) and any(hint(x.count) >= self.large for x in (value, *images))
            if (
                images
                and (starts or (follows and not awaits))
                and value not in banned
                and self._has_small_weights(value)
            ):
                if awaits or not stages:
                    stages.append([])
                    current, waiting = set(), set()
                stages[-1].append(value)
                (waiting if sums_images(value) else current).add(value)
            elif awaits or follows:
                waiting.add(value)
        return stages

    def _pays(self, stage: list[Value]) -> bool:
        """Whether it passes on a large value that nothing else needs. An ArgMax will be joined to its pooling."""
        members = set(stage)
        passed = (x for value in stage if isinstance(value.op, WINDOWED) for x in image_inputs(value, self.batch))
        return any(
            all(user in members or isinstance(user.op, tuned.ArgMax) for user in self.graph.users(x))
            for x in passed
            if x in members and hint(x.count) >= self.large
        )

    def stages(self) -> list[list[Value]]:
        """The values of each, in order."""
        idle = {value for stage in self._stages(set()) if not self._pays(stage) for value in stage}
        return self._stages({v for v in idle if not isinstance(v.op, tuned.ArgMax) or v.inputs[0] in idle})
