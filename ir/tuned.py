"""Operations that name an algorithm. They appear once a target is chosen, and each has a template.

Their first input is read with channels innermost. Weights, their second, are dense and already packed.
"""

from dataclasses import KW_ONLY, dataclass

from demitasse.ir.ops import Window, window_places
from demitasse.ir.value import Map, Op
from demitasse.support.sizes import Shape, Size, minimum, product

DEPTH_STEP = 4  # terms of a dot product that a register tile takes at a time
FILTER_CHANNELS = 96  # inputs, and outputs, whose filters' Winograd gradients one task sums
_PANEL_RATIO = 4
_NEAREST_FLOATS = 6 * 1024
_CACHED_WEIGHTS = 16  # times the second-level cache: larger weights come from memory on every pass over them


def splits_weights(weights: int, inputs: int) -> bool:
    """Whether threads share out a product's weights rather than its pixels, which are dearer to pass between cores."""
    return weights > _PANEL_RATIO * inputs


def tiles_per_pass(weight_bytes: int, l2_bytes: int) -> int:
    """The further away Winograd's weights are, the more tiles must share each pass over them."""
    return 1 if weight_bytes <= l2_bytes // 2 else 4 if weight_bytes <= _CACHED_WEIGHTS * l2_bytes else 10


def masked_terms(width: int) -> int:
    """Those of a sparse product's slice: each has a bit in one word, and `width` floats in the nearest cache."""
    return min(64, _NEAREST_FLOATS // width)


def winograd_blocks(extent: Size, length: int, dilation: int) -> Size:
    """Those that cover an axis. A block's pixels lie `dilation` apart, so that many blocks interleave."""
    whole = extent // (length * dilation) * dilation
    return whole + minimum(extent - whole * length, dilation)


@dataclass(frozen=True)
class Tile:
    """The accumulators of a matrix product: rows (pixels) by vectors of output channels."""

    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"


@dataclass(frozen=True)
class Tuned(Op):
    pass


@dataclass(frozen=True)
class Sliding(Tuned):
    windows: tuple[Window, ...]
    outputs: int

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.outputs, *window_places(self.windows, shapes[0][2:]))


@dataclass(frozen=True)
class Gemm(Sliding):
    """An unpadded convolution of any rank, as an implicit matrix product; without windows, a plain one.

    Weights: (groups, panels, window positions * channels, panel width). If it is `sparse`, a tile skips each term that
    is zero in all its rows. If it is `planar`, the input is row-major, and the weights have channels before positions;
    in 2-D it may then be padded. With `pairs`, each element of both operands holds two bfloat16s. If it is `folded`,
    each output has two lanes of its one panel, for the even and the odd terms, so that few outputs fill the vectors.
    """

    groups: int
    tile: Tile
    _: KW_ONLY
    sparse: bool = False
    planar: bool = False
    pairs: bool = False
    folded: bool = False

    @property
    def is_pointwise(self) -> bool:
        return all(window.size == window.stride == 1 for window in self.windows)


@dataclass(frozen=True)
class Crossed(Tuned):
    """A pointwise convolution by Winograd's inner product, in which adders do a third of the multipliers' work.

    Of each three terms, two are formed as x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1. That is accurate only if
    x and w are of like size, so both are scaled. If it is `sparse`, a tile skips the terms that are zero in all rows.

    Weights: (1, panels, channels rounded up to threes, then three more, panel width). Those are each output's sum of
    w0 w1, its scale, and whether its panel must be multiplied plainly. The third input holds each channel's scale.
    """

    outputs: int
    tile: Tile
    sparse: bool

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.outputs, *shapes[0][2:])


@dataclass(frozen=True)
class Winograd(Sliding):
    """A 2-D convolution of stride 1 in blocks of `block` outputs, then the maximum of each `pool` by `pool` of them.

    A block's outputs lie as far apart as the filter's taps. It pools only if those are adjacent.
    Weights: (groups, panels, points, channels rounded up to DEPTH_STEP, panel width).
    """

    groups: int
    tile: Tile
    block: tuple[int, ...]
    pool: int = 1

    def result(self, *shapes: Shape) -> Shape:
        batch, outputs, *extents = super().result(*shapes)
        return (batch, outputs, *(extent // self.pool for extent in extents))


@dataclass(frozen=True)
class WinogradWeights(Tuned):
    """G g G^T for each filter g, which is one channel of one image."""

    block: tuple[int, ...]

    def result(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *(length + size - 1 for length, size in zip(self.block, shapes[0][2:], strict=True)))


@dataclass(frozen=True)
class Stencil(Sliding):
    """A 2-D window within each channel: its "max", its "sum", or its "dot" with weights in panels of one vector."""

    function: str


@dataclass(frozen=True)
class Gemv(Tuned):
    """A product with few rows, which skips the weights of zero inputs. Weights: (1, panels, depth, panel width).

    With `pairs`, each line of weights holds two lines of bfloat16s.
    """

    outputs: int
    pairs: bool = False

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.outputs, *shapes[0][2:])


@dataclass(frozen=True)
class ChannelSum(Tuned):
    """The sum over `size` neighbouring channels."""

    size: int


@dataclass(frozen=True)
class ArgMax(Tuned):
    """Which tap of each 2-D window, counted row by row, holds its first maximum."""

    windows: tuple[Window, ...]

    def result(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *window_places(self.windows, shapes[0][2:]))


@dataclass(frozen=True)
class MaxAndArg(ArgMax):
    """The maxima, and after them, as further images, their taps."""

    def result(self, *shapes: Shape) -> Shape:
        batch, *rest = super().result(*shapes)
        return (2 * batch, *rest)


@dataclass(frozen=True)
class Spread(Tuned):
    """The transpose of a `Stencil`: each element is added to its window in an image of size `extents`.

    A "sum" adds it to every tap; a "max" to the tap that its second input, an `ArgMax`, names; a "dot" to every tap
    times its second input, which is (1, height, width, channels).
    """

    windows: tuple[Window, ...]
    function: str
    extents: Shape

    def result(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *self.extents)


@dataclass(frozen=True)
class Contraction(Op):
    """A product of two operands that are both new on every run, and are packed piece by piece as they are read.

    They are (groups, *depth axes, *row axes) and (groups, *depth axes, *column axes), with any strides. The depth is
    cut into `parts`, whose sums are left apart: the result is (parts * groups * rows, columns), then `ones` axes of 1.
    If it is `sparse`, its tile is one row, which skips its own zeros.
    """

    depth_axes: int
    parts: Size
    tile: Tile
    ones: int = 0
    sparse: bool = False

    def result(self, *shapes: Shape) -> Shape:
        rows, columns = (product(shape[1 + self.depth_axes :]) for shape in shapes)
        return (self.parts * shapes[0][0] * rows, columns, *(1,) * self.ones)


@dataclass(frozen=True)
class WinogradFilters(Tuned):
    """`ConvFilters` in blocks of `block` pixels of the gradient, with the sums of `parts` of them left apart.

    The result is (parts * channels * taps, outputs per group).
    """

    windows: tuple[Window, ...]
    groups: int
    tile: Tile
    block: tuple[int, ...]
    parts: int

    def result(self, *shapes: Shape) -> Shape:
        return (self.parts * shapes[0][1] * product(w.size for w in self.windows), shapes[1][1] // self.groups)


@dataclass(frozen=True)
class Correlation(Tuned):
    """Of (g, x), in each channel: for each tap of a 2-D window on x, the sum of its products with g; then the sum of g.

    That is a depthwise filter's gradient, and with one tap BatchNorm's statistics. Each image is cut into
    `pieces`, whose sums are left apart: the result is (images * pieces, channels, taps + 1, 1).
    """

    windows: tuple[Window, ...]
    pieces: int

    def result(self, *shapes: Shape) -> Shape:
        return (shapes[0][0] * self.pieces, shapes[0][1], product(window.size for window in self.windows) + 1, 1)


@dataclass(frozen=True)
class Copy(Op):
    """Its input in memory of its own."""

    channels_last: bool = False


@dataclass(frozen=True)
class RunningSum(Map):
    """An addition that is stored at once, so that its terms need not wait in memory for those still to come."""

    function: str = "add"


@dataclass(frozen=True)
class Levelled(Map):
    """A rectifier whose channels are shifted, so that each is zero at the value that it is expected to rest at."""

    function: str = "max"
