"""What a layer function can ask for: its settings, its blobs, state, and checks on sizes.

A layer function refuses its input by raising `Error` with the complaint alone; the place and shapes are added for it.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from demitasse.compiler.parameters import Parameters
from demitasse.ir import build, ops
from demitasse.ir.value import Value, apply
from demitasse.protos.schema import Message
from demitasse.runtime.state import SEED
from demitasse.support.errors import Error
from demitasse.support.sizes import Expr, Guard, Shape, Size, hint, hints, product, shape_text, symbol

MOST_ELEMENTS = 2**31 - 1  # Caffe's limit for one blob
MOST_AXES = 32  # Caffe's too
LAST_EXACT_FLOAT = 2**24


@dataclass
class Effects:
    """What the layers lowered so far do besides making tops, and how they are to read their parameters."""

    updated: Container[str] = ()  # parameters that the same program goes on to update
    frozen: Container[tuple[int, int]] = ()  # (layer, blob) pairs that take no gradient
    guards: dict[Guard, None] = field(default_factory=dict)
    sources: dict[str, Value] = field(default_factory=dict)
    assignments: dict[Value, Value] = field(default_factory=dict)


@dataclass
class Layer:
    proto: Message
    place: str
    training: bool
    _position: int
    _parameters: Parameters
    _effects: Effects
    parameter_count: int = 0
    assigned: list[Value] = field(default_factory=list)
    _targets: dict[Value, Value] = field(default_factory=dict)

    def require(self, left: Size, relation: str, right: Size, complaint: str) -> None:
        """Check "==" or ">=" now, and again for each new input size. {0} and {1} in `complaint` are the two sides."""
        if violation := Guard(left, relation, right, "", complaint).violation(hint):
            raise Error(violation.removeprefix(": "))
        if isinstance(left - right, Expr):
            self._effects.guards[Guard(left, relation, right, self.place, complaint)] = None

    def fixed(self, size: Size, what: str) -> int:
        """A size that the program is built around, such as one that shapes the weights."""
        self.require(size, "==", hint(size), f"it was compiled for {{1}} {what}, not {{0}}")
        return hint(size)

    def numbered(self, count: Size, what: str) -> None:
        """Check that a float can tell so many things apart."""
        self.require(LAST_EXACT_FLOAT, ">=", count, f"it has {{1}} {what}; the limit is {{0}}")

    def positive(self, settings: Message, name: str) -> int:
        number: int = getattr(settings, name)
        self.require(number, ">=", 1, f"{name} is {{0}} but must be at least 1")
        return number

    def axis(self, axis: int, x: Value) -> int:
        if not -x.rank <= axis < x.rank:
            raise Error(f"axis {axis} is out of range for a blob with {x.rank} axes")
        return axis % x.rank

    def rank(self, x: Value, rank: int) -> None:
        self.require(x.rank, "==", rank, "it needs a bottom with {1} axes, not {0}")

    def conform(self, x: Value, shape: Shape, what: str) -> Value:
        """`x`, which must have this shape."""
        if hints(x.shape) != hints(shape):
            raise Error(f"{what} has shape {shape_text(hints(x.shape))} but must be {shape_text(hints(shape))}")
        for axis, (has, needs) in enumerate(zip(x.shape, shape, strict=True)):
            self.require(has, "==", needs, f"{what} has size {{0}} on axis {axis} but needs {{1}}")
        return build.crop(x, (0,) * x.rank, shape)

    def with_fixed(self, x: Value, axes: Iterable[int]) -> Value:
        """`x` with its sizes on these axes fixed, so that it broadcasts with a parameter."""
        fixed = {axis: self.fixed(x.shape[axis], f"elements on axis {axis}") for axis in axes}
        return build.crop(x, (0,) * x.rank, (fixed.get(axis, size) for axis, size in enumerate(x.shape)))

    def reshape(self, x: Value, shape: Shape, what: str) -> Value:
        """`x`, which must have as many elements as this shape, in this shape."""
        self.require(x.count, "==", product(shape), f"there are {{0}} {what} where {{1}} are needed")
        return build.reshape(x, shape)

    def parameter(self, shape: Shape, filler: Message | float) -> Value:
        """The layer's next blob."""
        return self._blob(shape, filler, learned=True, changes=False)

    def statistic(self, shape: Shape, changes: bool, filler: Message | float = 0.0) -> Value:
        """The layer's next blob, which no solver learns. If it `changes`, the layer assigns to it."""
        return self._blob(shape, filler, learned=False, changes=changes)

    def _blob(self, shape: Shape, filler: Message | float, learned: bool, changes: bool) -> Value:
        sizes, index = tuple(self.fixed(size, "inputs") for size in shape), self.parameter_count
        self.require(MOST_ELEMENTS, ">=", product(sizes), "its weights would have {1} elements; the limit is {0}")
        parameter = self._parameters.declare(self._position, self.proto, index, sizes, filler)
        parameter.mutable |= changes
        parameter.lr_mult *= learned
        self.parameter_count += 1
        kind = ops.State if parameter.mutable or parameter.key in self._effects.updated else ops.Parameter
        value = self._read(kind(parameter.shape, parameter.key), sizes)
        return build.stop(value) if learned and (self._position, index) in self._effects.frozen else value

    def state(self, name: str, shape: Shape) -> Value:
        """An array that starts as zeros and lasts from one forward pass to the next."""
        return self._read(ops.State(shape, f"{name}@{self._position}"), shape)

    def assign(self, target: Value, value: Value) -> None:
        """Give a state or mutable parameter its value for the next pass."""
        source = self._targets[target]
        self._effects.assignments[source] = build.reshape(value, source.shape)
        self.assigned.append(self._effects.assignments[source])

    def random(self, shape: Shape) -> Value:
        """Uniform numbers between 0 and 1, exclusive: a hash of the seed, the layer, the pass and the position."""
        passes = self.state("passes", ())
        self.assign(passes, build.where(passes < LAST_EXACT_FLOAT, passes + 1, 0))
        seed = self._read(ops.State((), SEED), ())
        return apply("random", ops.Positions(shape, exact=True)(), seed + self._position, passes)

    def count(self, most: Size) -> Expr:
        """A size that only the data decides."""
        return symbol(f"count{self._position}", hint(most))

    def _read(self, op: ops.Source, shape: Shape) -> Value:
        source = self._effects.sources.setdefault(op.name, op())
        value = build.reshape(self._effects.assignments.get(source, source), shape)
        self._targets[value] = source
        return value
