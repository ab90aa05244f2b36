"""What the GPU's algorithms share: blocks of threads, and counting in digits."""

from collections.abc import Mapping
from typing import Any

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.support.sizes import Size, divides, maximum, product

BLOCK_THREADS = 256
RESIDENT_THREADS = 1024  # that keep one multiprocessor busy
VECTOR = 4  # floats that a thread moves at once


class GpuWriter(Writer):
    def share(self, units: Size, cycles: Size) -> Size:
        """The templates that both devices use get a thread for each unit."""
        self.arguments.add(skipped=0, units=units)
        return units


def lanes_along(extent: Size) -> int:
    return VECTOR if divides(VECTOR, extent) else 1


def digits(writer: Writer, extents: Mapping[str, Size]) -> list[str]:
    """Pass what the `split` macro needs to take a position apart into digits of these names."""
    for name, extent in list(extents.items())[1:]:
        writer.arguments.add(**{f"{name}_extent": extent, f"{name}_inverse": -(2**62) // maximum(extent, 1)})
    return list(extents)


def by_element(
    writer: Writer, template: str, algorithm: str, axes: Mapping[str, tuple[Size, int | None]], lanes: int, **more: Any
) -> Launch:
    """One thread for each vector of the output. `axes` has each digit's extent and axis; vectors lie along the last."""
    extents = {name: extent for name, (extent, _) in axes.items()}
    output = writer.output.function(writer.arguments, [axis for _, axis in axes.values()], lanes)
    variables = {"digits": digits(writer, extents), "output": output, "block_threads": BLOCK_THREADS}
    return Launch(template, algorithm, product(extents.values()) // lanes, variables | more)
