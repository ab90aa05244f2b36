"""Reverse-mode differentiation, with one rule per operation. A gradient is more of the same operations."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce as fold
from operator import add

from demitasse.compiler.passes.decompose import window_counts
from demitasse.ir import build, ops, tuned
from demitasse.ir.build import reduce, reshape, where
from demitasse.ir.graph import Origins, new_values
from demitasse.ir.ops import replaced
from demitasse.ir.value import Map, Scalar, Value
from demitasse.support.sizes import Shape, Size, hint


def _power(g: Value, y: Value, x: Value, exponent: Value) -> Value:
    assert isinstance(exponent.op, Scalar) and isinstance(exponent.op.number, float)
    return g * exponent if exponent.op.number == 1 else g * (x ** (exponent.op.number - 1) * exponent)


def _first_of_max(g: Value, y: Value, a: Value, b: Value) -> Value:
    """Against a number, a tie passes nothing, as in ReLU, and the result says as much as the input did."""
    return where(y > b, g, 0) if isinstance(b.op, Scalar) else where(a < b, 0, g)


# For each input of a function that has a gradient: (the result's gradient, the result, *inputs) to the input's.
_FUNCTIONS: dict[str, tuple[Callable[..., Value] | None, ...]] = {
    "abs": (lambda g, y, x: g * build.sign(x),),
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y) / b),
    "exp": (lambda g, y, x: g * y,),
    "log": (lambda g, y, x: g / x,),
    "max": (_first_of_max, lambda g, y, a, b: where(a < b, g, 0)),
    "min": (lambda g, y, a, b: where(b < a, 0, g), lambda g, y, a, b: where(b < a, g, 0)),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "pow": (_power, None),
    "sigmoid": (lambda g, y, x: g * y * (1 - y),),
    "sqrt": (lambda g, y, x: g / (y + y),),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "where": (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
}


def _differentiable(value: Value) -> list[int]:
    """The positions of the inputs that a gradient reaches."""
    match value.op:
        case Map(function):
            return [position for position, rule in enumerate(_FUNCTIONS.get(function, ())) if rule]
        case ops.Surrogate():
            return [1] * (len(value.inputs) > 1)
        case ops.Gather() | ops.Scatter() | ops.BoxPool():
            return [0]
        case ops.Irregular():
            return []
    return list(range(len(value.inputs)))


def _summed_to(g: Value, shape: Shape) -> Value:
    """Undo broadcasting."""
    return reshape(reduce("sum", g, (axis for axis in range(g.rank) if not shape or shape[axis] == 1)), shape)


def _first_maximum(g: Value, y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    """Found axis by axis, as a float cannot number all the pixels of a large image."""
    chosen = build.equal(x, y)
    for axis in axes:
        positions = build.arange(x.shape[axis], axis, x.rank)
        first = -reduce("max", where(chosen, -positions, -build.FLOAT_MAX), axes)
        chosen = chosen * build.equal(positions, first)
    return where(chosen, g, 0)


def _folded(g: Value, x: Value, windows: tuple[ops.Window, ...]) -> Value:
    """Each tap's gradients, back where they were taken from."""
    for axis, window in reversed(list(enumerate(windows, x.rank - len(windows)))):
        taps = (reshape(build.narrow(g, g.rank - 1, tap, 1), g.shape[:-1]) for tap in range(window.size))
        placed = [build.spread(t, axis, i * window.dilation, window.stride, x.shape[axis]) for i, t in enumerate(taps)]
        g = fold(add, placed)
    return g


def _gathered(g: Value, table: Value, indices: Value, axis: int) -> Value:
    if indices.count == indices.shape[axis] and (axis == 0 or indices.count != 1):
        g = build.move_axis(g, axis, 0)
        rows = ops.ScatterAdd(table.shape[axis])(build.as_matrix(g, 1), reshape(indices, (indices.count,)))
        return build.move_axis(reshape(rows, replaced(g.shape, 0, table.shape[axis])), 0, axis)
    assert indices.shape[axis] == 1
    chosen = build.equal(build.arange(table.shape[axis], axis, table.rank), build.truncate(indices))
    return _summed_to(where(chosen, g, 0), table.shape)


def _input_gradient(y: Value, position: int, g: Value) -> Value:
    x, other = y.inputs[position], y.inputs[position - 1]
    match y.op:
        case Map(function):
            rule = _FUNCTIONS[function][position]
            assert rule
            return _summed_to(rule(g, y, *y.inputs), x.shape)
        case ops.Surrogate():
            return g
        case ops.Reshape():
            return reshape(g, x.shape)
        case ops.Broadcast():
            return _summed_to(g, x.shape)
        case ops.Transpose(order):
            return build.transpose(g, map(order.index, range(y.rank)))
        case ops.Unfold(windows):
            return _folded(g, x, windows)
        case ops.Concat(axis):
            return build.narrow(g, axis, sum(part.shape[axis] for part in y.inputs[:position]), x.shape[axis])
        case ops.Reduce(function, axes):
            return build.broadcast(g, x.shape) if function == "sum" else _first_maximum(g, y, x, axes)
        case ops.Gather(axis):
            return _gathered(g, x, other, axis)
        case ops.Scatter():  # as in SegNet, also for an element that a later one overwrote
            return ops.Gather(1)(g, other)
        case ops.BoxPool(function):
            winners = [ops.BoxPool("argmax")(x, other)] * (function == "max")
            return ops.BoxSpread(function, x.shape)(g, other, *winners)
        case ops.Matmul() if position == 0:
            return ops.Matmul()(g, build.transpose(other, (1, 0)))
        case ops.Matmul() if isinstance(x.op, ops.Transpose):  # so that it comes out as the weights lie
            return build.transpose(ops.Matmul()(build.transpose(g, (1, 0)), other), (1, 0))
        case ops.Matmul():
            return ops.Matmul()(build.transpose(other, (1, 0)), g)
        case ops.Conv(windows, groups):
            return (
                ops.ConvFilters(windows, groups)(other, g)
                if position
                else ops.Deconv(windows, groups, x.shape[2:])(g, other)
            )
        case ops.Deconv(windows, groups):
            return ops.ConvFilters(windows, groups)(g, other) if position else ops.Conv(windows, groups)(g, other)
        case ops.Pool("max", windows):
            return tuned.Spread(windows, "max", x.shape[2:])(g, tuned.ArgMax(windows)(x))
        case ops.Pool(function, windows):
            return tuned.Spread(windows, "sum", x.shape[2:])(g / window_counts(x, windows) if function == "mean" else g)
        case ops.Softmax(axis):
            return (g - reduce("sum", g * y, (axis,))) * y
        case ops.LRN(size, alpha, beta, k):
            base = tuned.ChannelSum(size)(x * x) * (alpha / size) + k
            return g * base**-beta - x * tuned.ChannelSum(size)(g * y / base) * (2 * alpha * beta / size)
    raise NotImplementedError(f"{y.op} has no gradient")


@dataclass
class _Sum:
    """The gradients that a value's users have passed back. Those of slices are kept as they are, by slice."""

    whole: list[Value] = field(default_factory=list)
    slices: dict[ops.Slice, list[Value]] = field(default_factory=dict)

    def total(self, shape: Shape) -> Value:
        parts = {op: fold(add, gradients) for op, gradients in self.slices.items()}
        tiled = _tiled(parts, shape) if len(parts) > 1 else None
        return fold(add, [*self.whole, *([tiled] if tiled else (_unsliced(op, g, shape) for op, g in parts.items()))])


def _unsliced(op: ops.Slice, g: Value, shape: Shape) -> Value:
    for axis in reversed(range(g.rank)):
        g = build.spread(g, axis, op.starts[axis], op.steps[axis], shape[axis])
    return g


def _tiled(parts: dict[ops.Slice, Value], shape: Shape) -> Value | None:
    """Slices that cut one axis into pieces, such as time steps, have a Concat for their gradient."""
    axes = {axis for op in parts for axis in range(len(shape)) if (op.shape[axis], op.steps[axis]) != (shape[axis], 1)}
    if len(axes) != 1:
        return None
    (axis,), pieces = axes, []
    end: Size = 0
    for op in sorted(parts, key=lambda op: hint(op.starts[axis])):
        gap = op.starts[axis] - end
        if not isinstance(gap, int) or gap < 0 or op.steps[axis] != 1:
            return None
        pieces += [build.full(replaced(shape, axis, gap), 0), parts[op]]
        end = op.starts[axis] + op.shape[axis]
    return build.concat([*pieces, build.full(replaced(shape, axis, shape[axis] - end), 0)], axis)


def differentiate(
    origins: dict[Value, Origins], seeds: Iterable[tuple[Value, Value]], wanted: Iterable[Value]
) -> Mapping[Value, Value]:
    """The gradient of each `wanted` source that the seeds, pairs of a value and its gradient, depend on.

    `origins` has the forward values in order. The backward ones are appended, each with its forward value's layers.
    """
    sources = set(wanted)
    active = set(sources)
    for value in origins:
        if any(value.inputs[position] in active for position in _differentiable(value)):
            active.add(value)
    sums: dict[Value, _Sum] = {}
    for value, gradient in seeds:
        sums.setdefault(value, _Sum()).whole.append(gradient)
    gradients = {}

    def record(gradient: Value, forward: Value) -> Value:
        origins.update(dict.fromkeys(new_values([gradient], origins), origins[forward]))
        return gradient

    for value in reversed(list(origins)):
        if value not in active or value not in sums:
            continue
        g = record(sums.pop(value).total(value.shape), value)
        if value in sources:
            gradients[value] = g
        for position in _differentiable(value):
            if (x := value.inputs[position]) in active:
                received = sums.setdefault(x, _Sum())
                if isinstance(value.op, ops.Slice):
                    received.slices.setdefault(value.op, []).append(g)
                else:
                    received.whole.append(record(_input_gradient(value, position, g), value))
    return gradients
