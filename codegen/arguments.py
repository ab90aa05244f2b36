"""What a kernel is told at run time. Sizes are arguments, so one compiled kernel serves many layers and image sizes."""

from dataclasses import dataclass, field

from demitasse.ir.layout import Layout
from demitasse.support.sizes import Size


@dataclass(frozen=True)
class Scratch:
    """Working memory that each thread has this many floats of."""

    floats: Size


class Fault:
    """Where a kernel reports an index that is out of range."""


@dataclass
class Arguments:
    """Each method adds a field to the kernel's `Args` and returns the C that reads it."""

    pointers: dict[str, Layout | Scratch | Fault] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)
    written_strides: tuple[int, ...] = (0, 1)  # these change what the code does, so they are written into it

    def pointer(self, name: str, place: Layout | Scratch | Fault) -> str:
        self.pointers[name] = place
        return f"a->{name}"

    def size(self, name: str, size: Size) -> str:
        self.sizes[name] = size
        return f"a->{name}"

    def stride(self, name: str, stride: Size) -> str:
        return str(stride) if stride in self.written_strides else self.size(name, stride)

    def add(self, **sizes: Size) -> None:
        self.sizes.update(sizes)

    def scratch(self, floats: Size) -> None:
        self.pointer("scratch", Scratch(floats))
        self.add(scratch_floats=floats, scratch_pitch=floats)
