"""Operations that name an algorithm for a GPU, where it differs from the CPU's.

A `Tile` here is the rows and columns of a product that one block of threads computes. A product with too few tiles to
fill the GPU cuts its depth into `parts`, whose sums lie one above another on the first axis.
"""

from dataclasses import dataclass

from demitasse.ir import ops
from demitasse.ir.tuned import Gemm, Tile, Tuned
from demitasse.support.sizes import Shape, Size

UNIT = 32  # rows, and columns, of the square that a warp multiplies
STAGE = 16  # words of depth that a block holds in shared memory at a time


@dataclass(frozen=True)
class BlockConv(Gemm):
    """A convolution of any rank, padding included. Weights: (outputs, *taps, channels)."""

    parts: Size = 1

    def result(self, *shapes: Shape) -> Shape:
        return ops.replaced(super().result(*shapes), 0, self.parts * shapes[0][0])


@dataclass(frozen=True)
class BlockFilters(Tuned):
    """`ConvFilters`."""

    windows: tuple[ops.Window, ...]
    groups: int
    tile: Tile
    parts: Size

    def result(self, *shapes: Shape) -> Shape:
        outputs, *rest = ops.ConvFilters(self.windows, self.groups).result(*shapes)
        return (self.parts * outputs, *rest)


@dataclass(frozen=True)
class PartSum(Tuned):
    """The total of a product's parts."""

    parts: Size
    shape: Shape

    def result(self, *shapes: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class ChannelWindow(Tuned):
    """`ChannelSum`, but a pixel's channels go to different threads, so it cannot work in place."""

    size: int
