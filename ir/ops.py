"""The operations that layers are written in. They name no device, layout or buffer."""

from dataclasses import dataclass

from demitasse.ir.value import Op, broadcast_shape
from demitasse.support.sizes import Expr, Shape, Size, hint, product


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@dataclass(frozen=True)
class Shaped(Op):
    """An op that states its own shape."""

    shape: Shape

    def result(self, *shapes: Shape) -> Shape:
        return self.shape


# Where values come from and go to


@dataclass(frozen=True)
class Source(Shaped):
    """A named row-major array that the program is given."""

    name: str


class Input(Source):
    """Changes with every run."""


class Bytes(Input):
    """An input that lies in memory as uint8. Only elementwise work can read it."""


class Parameter(Source):
    """Changes rarely, so whatever depends on parameters alone is computed ahead of time."""


class State(Source):
    """Kept from run to run, and changed by `Assign`."""


class Prepared(Source):
    """An output of the program that runs when parameters change."""


@dataclass(frozen=True)
class Constant(Shaped):
    """Values known when compiling, as float32 bytes."""

    data: bytes


@dataclass(frozen=True)
class Positions(Shaped):
    """Each element's row-major position. `exact` ones keep their bits past 2**24, and serve only `random`."""

    exact: bool = False


@dataclass(frozen=True)
class Output(Op):
    """Its input, handed to the caller in row-major order."""

    name: str


@dataclass(frozen=True)
class Assign(Op):
    """Of (target, value): overwrites the source `target` once everything else has read it."""


# Views: the same elements at other indices


@dataclass(frozen=True)
class View(Op):
    pass


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def result(self, *shapes: Shape) -> Shape:
        if hint(product(shapes[0])) != hint(product(self.shape)):
            raise ValueError(f"cannot reshape {shapes[0]} to {self.shape}")
        return self.shape


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def result(self, *shapes: Shape) -> Shape:
        return broadcast_shape(self.shape, *shapes)


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def result(self, *shapes: Shape) -> Shape:
        return tuple(shapes[0][axis] for axis in self.order)


@dataclass(frozen=True)
class Slice(View):
    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    def result(self, *shapes: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis. `before` and `after` are the padding."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, extent: Size) -> Size:
        return (extent + self.before + self.after - self.span) // self.stride + 1

    def __str__(self) -> str:
        extras = {"s": self.stride != 1 and self.stride, "d": self.dilation != 1 and self.dilation}
        padding = f"p{self.before}:{self.after}" * bool(self.before or self.after)
        return f"k{self.size}" + "".join(f"{key}{value}" for key, value in extras.items() if value) + padding


def window_places(windows: tuple[Window, ...], extents: Shape) -> Shape:
    return tuple(window.places(extent) for window, extent in zip(windows, extents, strict=True))


@dataclass(frozen=True)
class Unfold(View):
    """Unpadded windows over the last axes: (..., *extents) becomes (..., *places, *window sizes)."""

    windows: tuple[Window, ...]

    def result(self, *shapes: Shape) -> Shape:
        lead = len(shapes[0]) - len(self.windows)
        return (*shapes[0][:lead], *window_places(self.windows, shapes[0][lead:]), *(w.size for w in self.windows))


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def result(self, *shapes: Shape) -> Shape:
        if len({replaced(shape, self.axis, 0) for shape in shapes}) > 1:
            raise ValueError(f"cannot concatenate {shapes}")
        return replaced(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))


# Computation


@dataclass(frozen=True)
class Reduce(Op):
    """The "sum" or "max" over some axes, which keep size 1."""

    function: str
    axes: tuple[int, ...]

    def result(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shapes[0]))


@dataclass(frozen=True)
class Gather(Op):
    """Of (table, indices): looks along `axis`, and broadcasts over the others. An index out of range fails the run."""

    axis: int

    def result(self, *shapes: Shape) -> Shape:
        return broadcast_shape(replaced(shapes[0], self.axis, 1), shapes[1])


@dataclass(frozen=True)
class Surrogate(Op):
    """Its first input, but with the gradient of its second, or with none if there is no second."""


@dataclass(frozen=True)
class Matmul(Op):
    """(M, K) by (K, N)."""

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], shapes[1][1])


@dataclass(frozen=True)
class Conv(Op):
    """Images (N, C, *extents) correlated with filters (outputs, C / groups, *window sizes)."""

    windows: tuple[Window, ...]
    groups: int = 1

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], shapes[1][0], *window_places(self.windows, shapes[0][2:]))


@dataclass(frozen=True)
class Deconv(Op):
    """The transpose of `Conv` with the same filters, and so its gradient for the images."""

    windows: tuple[Window, ...]
    groups: int
    extents: Shape

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], shapes[1][1] * self.groups, *self.extents)


@dataclass(frozen=True)
class ConvFilters(Op):
    """Of (images, the gradient of their `Conv`): the gradient of its filters."""

    windows: tuple[Window, ...]
    groups: int

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[1][1], shapes[0][1] // self.groups, *(window.size for window in self.windows))


@dataclass(frozen=True)
class Pool(Op):
    """The "max", "sum" or "mean" of each window of (N, C, H, W).

    Padding never wins a maximum. A mean counts the first `before` elements of the padding on each side.
    """

    function: str
    windows: tuple[Window, ...]

    def result(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *window_places(self.windows, shapes[0][2:]))


@dataclass(frozen=True)
class LRN(Op):
    """x * (k + alpha * the mean of x**2 over `size` neighbouring channels) ** -beta."""

    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True)
class Softmax(Op):
    axis: int


# Operations whose data decides which memory they touch


@dataclass(frozen=True)
class Irregular(Op):
    """Nothing fuses with it: its template reads and writes whole row-major arrays."""


@dataclass(frozen=True)
class ScatterAdd(Irregular):
    """Of (matrix, indices): `rows` rows, each the sum of the matrix's rows that have its index."""

    rows: Size

    def result(self, *shapes: Shape) -> Shape:
        return (self.rows, shapes[0][1])


@dataclass(frozen=True)
class Scatter(Irregular):
    """Of (matrix, as many indices): rows of `columns` zeros, with each element put at its index. The last one stays."""

    columns: Size

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.columns)


@dataclass(frozen=True)
class TopK(Irregular):
    """For each row of a matrix, the columns of its `k` largest values; of equal ones the later comes first."""

    k: Size

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.k)


@dataclass(frozen=True)
class Nonzero(Irregular):
    """How many elements of a vector are not zero, then their positions. The symbol `count` takes the first."""

    count: Expr

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0] + 1,)


@dataclass(frozen=True)
class NonMaxSuppression(Irregular):
    """Of (boxes, scores): for each image and class, the indices of the boxes kept, best first, and then -1s.

    Boxes are (N, classes or 1, boxes, 4), as left, top, right and bottom; scores are (N, classes, boxes). Of those that
    score above `least_score`, the best `candidates` are taken in turn, the earlier of equals first, until `most` are
    kept. One is dropped if its intersection over union with a kept one is above `overlap`. While that limit is above
    0.5, each kept box multiplies it by `decay`.
    """

    candidates: Size
    most: Size
    least_score: float
    overlap: float
    decay: float = 1

    def result(self, *shapes: Shape) -> Shape:
        return (*shapes[1][:2], self.candidates)


@dataclass(frozen=True)
class BoxPool(Irregular):
    """Of (images, boxes): the "max" or "mean" of each box in each channel, or 0 if the box is empty.

    Images are (N, H, W, C). A box is a row of whole numbers: image, left, top, and one past right and bottom. Only its
    part inside the image counts. An "argmax" is the row-major pixel of the first maximum, or -1.
    """

    function: str

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[1][0], shapes[0][3])


@dataclass(frozen=True)
class BoxSpread(Irregular):
    """Of (the gradient of a `BoxPool`, its boxes, and for a "max" its "argmax"): the gradient of its images."""

    function: str
    shape: Shape

    def result(self, *shapes: Shape) -> Shape:
        return self.shape
