"""What the algorithms share: a kernel's hooks and arguments, and the ways to cut its work into tasks.

templates/c/chain.j2 replaces the sizes that `share` and `share_product` add, by their names.
"""

from dataclasses import dataclass, field
from typing import Any

from demitasse.codegen.arguments import Arguments
from demitasse.codegen.hooks import Hook
from demitasse.codegen.targets import LINE_FLOATS, Target
from demitasse.ir.layout import Layout
from demitasse.ir.schedule import Kernel
from demitasse.ir.tuned import DEPTH_STEP, Tile
from demitasse.ir.value import Value
from demitasse.support.sizes import Size, ceil_div, hint, maximum, minimum, round_up

_TASK_CYCLES = 4000  # less work than this is not worth handing to another core
_CACHED_IMAGES = 8  # times the second-level cache
_TASKS_PER_THREAD = 4  # so that a thread that falls behind can be relieved


def grid(threads: Size, first: tuple[Size, Size], second: tuple[Size, Size]) -> tuple[Size, Size]:
    """Counts of pieces along two axes, each given as (least, most), that the threads share evenly.

    The second axis is cut further only where the first has too few pieces for them.
    """
    layers = maximum(ceil_div(threads, maximum(first[1], 1)), 1)
    along = minimum(first[1], round_up(first[0], maximum(threads // layers, 1)))
    return along, minimum(second[1], round_up(second[0], layers))


@dataclass(frozen=True)
class Launch:
    template: str
    algorithm: str  # for people
    tasks: Size
    variables: dict[str, Any]
    in_blocks: bool = False  # on a GPU, each task is a block of threads and not one thread
    starts_early: bool = True


@dataclass
class Writer:
    kernel: Kernel
    layouts: dict[Value, Layout]
    target: Target
    threads: Size
    always_split: bool  # use every thread however little the work, so that tests on small nets cover the splitting
    arguments: Arguments = field(default_factory=Arguments)
    ring: int = 0  # in a chain, the rows of its input that are held
    feeds: bool = False  # and whether its own results are held so, and need not be sent for

    @property
    def anchor(self) -> Value:
        assert self.kernel.anchor
        return self.kernel.anchor

    @property
    def input(self) -> Hook:
        return Hook.reading(self.kernel, self.layouts)

    @property
    def second(self) -> Hook:
        return Hook.reading_second(self.kernel, self.layouts)

    @property
    def output(self) -> Hook:
        return Hook.writing(self.kernel, self.layouts)

    @property
    def streams(self) -> bool:
        """Whether the anchor's input and result are so large that they come from memory."""
        return 4 * hint(self.anchor.inputs[0].count + self.anchor.count) > _CACHED_IMAGES * self.target.l2_bytes

    def weights(self) -> None:
        self.arguments.pointer("weights", self.layouts[self.anchor.inputs[1]])

    @property
    def one_task_each(self) -> Size:
        """The cycles that deserve a task for every thread."""
        return _TASK_CYCLES * self.threads

    def tasks_worth(self, cycles: Size) -> Size:
        """How many tasks this much work deserves: 1, or a multiple of the threads once there is enough."""
        if self.always_split:
            return self.threads
        each = minimum(maximum(cycles // (8 * _TASK_CYCLES * self.threads), 1), _TASKS_PER_THREAD)
        return minimum(maximum(cycles // _TASK_CYCLES, 1), self.threads * each)

    def share(self, units: Size, cycles: Size) -> Size:
        """Tasks that each take an even share of `units`, as the templates' `share` macro reads it."""
        tasks = minimum(units, self.tasks_worth(cycles))
        self.arguments.add(skipped=0, units=units, tasks=tasks)
        return tasks

    def share_product(
        self,
        tiles: Size,
        most_tiles: int,
        panels: int,
        cycles: Size,
        by_panels: bool,
        repeats_work: bool,
        least_tiles: int = 1,
    ) -> Size:
        """Tasks that each take a block of at most `most_tiles` register tiles and a part of the weights' panels.

        Cutting `by_panels` has each weight read by one thread only; cutting by rows keeps a thread on the pixels that
        it wrote in the step before. If a task `repeats_work` for its block, parts are as few as the threads allow.
        A block has under `least_tiles` only if a thread would otherwise go without.
        """
        wanted = self.tasks_worth(cycles)
        busy = minimum(wanted, self.threads)
        blocks = ceil_div(tiles, most_tiles)
        if by_panels:
            parts = 1 if repeats_work else minimum(wanted, maximum(panels // busy * busy, 1))
            parts, blocks = grid(busy, (parts, panels), (blocks, tiles))
        else:
            blocks = minimum(tiles, round_up(maximum(blocks, minimum(wanted, tiles // least_tiles)), busy))
            parts = minimum(panels, maximum(busy // maximum(blocks, 1), 1))
        self.arguments.add(skipped=0, tiles=tiles, blocks=blocks, all_panels=panels, parts=parts)
        return blocks * parts

    def prefetches(self, tile: Tile, uses: Size, terms: int = DEPTH_STEP) -> int:
        """Lines for a tile to prefetch per step of `terms`, so that `uses` tiles on one panel bring in the next."""
        floats = terms * tile.vectors * self.target.lanes
        lines = -(-floats // (LINE_FLOATS * min(max(hint(uses), 1), 4)))
        self.arguments.add(prefetch_step=minimum(ceil_div(floats, maximum(uses, 1)), lines * LINE_FLOATS))
        return lines
