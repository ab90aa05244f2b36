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
PANEL, SLAB = 16, 32  # the outputs, and the terms, of one piece of packed weights; a warp's rows come in PANELs too
WARPGROUP_TILE = Tile(128, 64)  # of a filters' gradient


@dataclass(frozen=True)
class BlockConv(Gemm):
    """A convolution of any rank, padding included. Weights: (outputs, *taps, channels)."""

    parts: Size = 1

    def result(self, *shapes: Shape) -> Shape:
        return ops.replaced(super().result(*shapes), 0, self.parts * shapes[0][0])


@dataclass(frozen=True)
class Crew:
    """The warps of a block: `down` of them on different rows, times `deep` that take turns at the terms."""

    down: int
    deep: int
    together: bool = False  # as Hopper's warpgroup, which takes weights from shared memory

    def __str__(self) -> str:
        return "by a warpgroup," if self.together else f"by {self.down}x{self.deep} warps,"


@dataclass(frozen=True)
class PackedConv(BlockConv):
    """On tensor cores, with weights packed as those take them: (groups, panels, slabs, words).

    Terms go through every tap for each `chunk` of the channels, so that a pixel is still cached when it is read again.
    """

    crew: Crew = Crew(1, 1)
    chunk: int = SLAB


@dataclass(frozen=True)
class BlockFilters(Tuned):
    """`ConvFilters`. Its warps multiply `together` only in fp32, with the outputs in fours."""

    windows: tuple[ops.Window, ...]
    groups: int
    tile: Tile
    parts: Size
    together: bool = False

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
