"""Grouping values into kernels. It goes by kind of operation: no combination has code of its own.

Elementwise values first gather into *regions*, each ending in a value that must reach memory or an anchor. A region
then becomes the epilogue of the kernel that feeds it, else the prologue of the anchor that it feeds, else a kernel.
"""

import math

from demitasse.ir import gpu, ops, tuned
from demitasse.ir.graph import Graph
from demitasse.ir.layout import Layout, has_adjacent_channels
from demitasse.ir.schedule import Kernel, Schedule, elementwise_inputs, is_elementwise
from demitasse.ir.value import Value
from demitasse.support.sizes import hint

_MOST_FUSED = 64  # values in one region or epilogue: past this, compile time grows and nothing is gained
_MOST_REREAD = 4  # times that a prologue is computed for each element
_MOST_PACKED = 2048  # channels of a product's prologue, whose results each thread holds for a block of rows


def _is_anchor(value: Value) -> bool:
    return isinstance(value.op, tuned.Tuned | tuned.Contraction | ops.Reduce | ops.Irregular)


def _takes_prologue(anchor: Value, x: Value) -> bool:
    """Not if it would compute it many times, as a direct convolution with several taps would, or hold too much."""
    op = anchor.op
    if x in anchor.inputs[1:]:
        return isinstance(op, tuned.Correlation)
    if isinstance(op, gpu.PackedConv):  # its reads are still under way when it would have to compute on them
        return False
    if isinstance(op, tuned.Spread):
        return math.prod(window.size / window.stride for window in op.windows) <= _MOST_REREAD
    if isinstance(op, tuned.Gemm):
        return op.is_pointwise and hint(x.shape[1]) <= _MOST_PACKED
    return isinstance(op, tuned.Tuned | ops.Reduce)


def _reads_elementwise(user: Value, value: Value) -> bool:
    if not is_elementwise(user) or user.shape != value.shape:
        return False
    return user.inputs.count(value) == elementwise_inputs(user).count(value)


def _regions(graph: Graph, layouts: dict[Value, Layout]) -> dict[Value, list[Value]]:
    """Each region's values in order, by its last."""
    roots: dict[Value, Value] = {}
    regions: dict[Value, list[Value]] = {}
    for value in reversed(graph):
        if not is_elementwise(value) or (
            isinstance(value.op, ops.Output) and layouts[value.inputs[0]] == layouts[value]
        ):
            continue
        users = graph.users(value)
        # An Assign stays apart, because it must wait for other readers of its target.
        joined = {roots.get(user) if _reads_elementwise(user, value) else None for user in users}
        root = joined.pop() if len(joined) == 1 and not isinstance(value.op, tuned.RunningSum) else None
        if not root or isinstance(root.op, ops.Assign) or len(regions[root]) >= _MOST_FUSED:
            root = value
        roots[value] = root
        regions.setdefault(root, []).insert(0, value)
    return regions


class _Fusion:
    def __init__(self, graph: Graph, layouts: dict[Value, Layout]) -> None:
        self.graph, self.layouts = graph, layouts
        self.order: dict[Kernel, int] = {}
        self.clock = 0
        self.kernel_of: dict[Value, Kernel] = {}
        self.consumed: set[Kernel] = set()
        self.readers: dict[Value, set[Kernel]] = {}  # by storage
        self.prologues: dict[Value, list[Value]] = {}

    def writers(self, value: Value) -> set[Kernel]:
        """The kernels that must have run before `value` can be read from memory."""
        found, pending = set(), [value]
        while pending:
            value = pending.pop()
            if value in self.kernel_of:
                found.add(self.kernel_of[value])
            else:
                pending.extend(value.inputs)
        return found

    def place(self, kernel: Kernel, values: list[Value], last: bool) -> None:
        if last:
            self.clock += 1
            self.order[kernel] = self.clock
        self.kernel_of.update(dict.fromkeys(values, kernel))
        for needed in {needed for value in values for needed in value.inputs}:
            if self.kernel_of.get(needed) is not kernel:
                self.consumed.update(self.writers(needed))
                self.readers.setdefault(self.layouts[needed].storage, set()).add(kernel)

    def along_channels(self, anchor: Value | None, region: list[Value], stored: bool) -> bool:
        """Tuned kernels work along channels. Fusing what lies otherwise would have them move single elements."""
        if not (anchor and isinstance(anchor.op, tuned.Tuned | tuned.Contraction)):
            return True
        touched = [needed for value in region for needed in elementwise_inputs(value) if needed not in region]
        whole = [value for value in touched + region[-1:] * stored if value.shape == region[-1].shape]
        return all(has_adjacent_channels(value.shape, self.layouts[value]) for value in whole)

    def join_producer(self, region: list[Value]) -> bool:
        root = region[-1]
        reads = [(value, needed) for value in region for needed in value.inputs if needed not in region]
        direct = {self.kernel_of[n] for value, n in reads if n in self.kernel_of and _reads_elementwise(value, n)}
        if not direct:
            return False
        kernel = max(direct, key=self.order.__getitem__)
        if isinstance(kernel.anchor and kernel.anchor.op, ops.Irregular) or len(kernel.epilogue) >= _MOST_FUSED:
            return False
        if not self.along_channels(kernel.anchor, region, stored=True):
            return False
        earlier = set().union(
            *(self.writers(n) for v, n in reads if not (self.kernel_of.get(n) is kernel and _reads_elementwise(v, n)))
        )
        assigns = isinstance(root.op, ops.Assign)
        if assigns:
            target = root.inputs[0]
            earlier |= self.readers.get(target, set()) - {kernel}
            if any(self.layouts[n].storage is target and not (n is target and same) for n, same in kernel.reads()):
                return False
        late = any(self.order[other] >= self.order[kernel] for other in earlier)
        # A kernel that nothing has read yet can wait for the region's other inputs.
        if late and (kernel in earlier or kernel in self.consumed or assigns):
            return False
        kernel.epilogue += region
        self.place(kernel, region, last=late)
        return True

    def join_consumer(self, region: list[Value]) -> bool:
        root = region[-1]
        match self.graph.users(root):
            case [anchor] if _takes_prologue(anchor, root):
                if self.along_channels(anchor, region, stored=False):
                    self.prologues.setdefault(anchor, []).extend(region)
                    return True
        return False

    def run(self) -> list[Kernel]:
        regions = _regions(self.graph, self.layouts)
        for value in self.graph:
            if _is_anchor(value):
                kernel = Kernel(value.shape, value, self.prologues.get(value, []))
                self.place(kernel, kernel.members, last=True)
            elif region := regions.get(value):
                # If what it reads must be stored anyway, an epilogue would only be one more thing to store.
                inputs = {
                    n for member in region for n in member.inputs if n in self.kernel_of and n.shape == value.shape
                }
                saves_a_store = any(set(self.graph.users(needed)) <= set(region) for needed in inputs)
                joins = (self.join_producer, self.join_consumer)
                if not any(join(region) for join in (joins if saves_a_store else joins[::-1])):
                    self.place(Kernel(value.shape, epilogue=region), region, last=True)
        for kernel in self.order:
            for value in kernel.members:
                users = self.graph.users(value)
                if not users or any(self.kernel_of.get(user) is not kernel for user in users):
                    kernel.stores.append(value)
        return sorted(self.order, key=self.order.__getitem__)


def fuse(graph: Graph, layouts: dict[Value, Layout]) -> Schedule:
    return Schedule(graph, layouts, _Fusion(graph, layouts).run())
