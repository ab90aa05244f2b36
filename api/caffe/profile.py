"""Each kernel's time, beside the least that the machine's roofline allows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from demitasse.caffe.roofline import Roofline
from demitasse.report import table
from demitasse.runtime.session import Session
from demitasse.support.errors import printable
from demitasse.support.sizes import hint

_MOST_NAMED = 4  # layers in a row of the table


@dataclass(frozen=True)
class KernelTime:
    layers: tuple[str, ...]
    algorithm: str
    seconds: float
    operations: int
    traffic: int  # bytes
    weights: int  # those of them that are not touched again until the next run,
    footprint: int  # by when this many others have been

    def least_seconds(self, roofline: Roofline) -> float:
        others = self.traffic - self.weights
        moving = self.weights / roofline.bandwidth(self.footprint) + others / roofline.bandwidth(others)
        return max(self.operations / roofline.operations, moving)


def time_kernels(session: Session, run: Callable[[], object], count: int) -> list[KernelTime]:
    """`run` runs the session once, at the sizes that it was compiled for."""
    program, rounds = session.plan.main, []
    for _ in range(count):
        session.executor.step_seconds = [0.0] * len(program.steps)
        run()
        rounds.append(session.executor.step_seconds)
    session.executor.step_seconds = None
    lasting = {i: hint(b.bytes) for i, b in enumerate(program.buffers) if b.kind in ("prepared", "state")}
    footprint = sum(lasting.values())
    return [
        KernelTime(
            step.layers,
            step.algorithm,
            sorted(seconds)[count // 2],
            hint(step.operations),
            hint(step.traffic),
            min(sum(lasting.get(index, 0) for index in dict(step.pointers)), hint(step.traffic)),
            footprint,
        )
        for step, seconds in zip(program.steps, zip(*rounds, strict=True), strict=True)
    ]


def profile_table(kernels: list[KernelTime], roofline: Roofline | None) -> str:
    """A GPU has no roofline."""

    def row(algorithm: str, layers: str, some: Iterable[KernelTime]) -> tuple[str | int | float, ...]:
        some = list(some)
        seconds = max(sum(kernel.seconds for kernel in some), 1e-9)
        operations, traffic = sum(kernel.operations for kernel in some), sum(kernel.traffic for kernel in some)
        share = [round(100 * sum(kernel.least_seconds(roofline) for kernel in some) / seconds)] if roofline else []
        rates = round(operations / seconds / 1e9), round(traffic / seconds / 1e9)
        return 1e6 * seconds, *rates, *share, algorithm, layers

    def names(layers: tuple[str, ...]) -> str:
        shown = ", ".join(printable(name) for name in layers[:_MOST_NAMED])
        return shown + f" and {len(layers) - _MOST_NAMED} more" * (len(layers) > _MOST_NAMED)

    rows = [row(kernel.algorithm, names(kernel.layers), [kernel]) for kernel in kernels]
    share = ["% of roof"] if roofline else []
    return table(("us", "GFLOP/s", "GB/s", *share, "algorithm", "layers"), [*rows, row("all", "", kernels)])
