"""Which axes of its inputs a model can leave free. An ONNX model has no guards, so its shapes must say it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

from demitasse.compiler.driver import Compiler
from demitasse.compiler.lowering import Lowered, lower
from demitasse.support.errors import Error
from demitasse.support.sizes import Expr, Shape, Size, hint, symbol, symbols


def lower_with_free_axes(
    compiler: Compiler, declared: Mapping[str, tuple[int, ...]], outputs: Sequence[str], dynamic: bool
) -> Lowered:
    """With a free batch and, if `dynamic`, free image sizes, as far as the net allows."""

    def settled(inputs: Mapping[str, Shape]) -> Lowered:
        lowered = lower(compiler.net, compiler.parameters, inputs, outputs)
        forced = _forced(lowered)
        if not forced:
            return lowered
        return settled({name: tuple(forced.get(size, size) for size in shape) for name, shape in inputs.items()})

    # The first axis of a recurrent net is time, which is unrolled; its batch is the second.
    for any_size, batch_axis in product((True, False) if dynamic else (False,), (0, 1)):
        with suppress(Error):
            lowered = settled(_with_symbols(declared, batch_axis, any_size))
            if any(isinstance(size, Expr) for shape in lowered.inputs.values() for size in shape):
                return lowered
    return settled(declared)


def _with_symbols(declared: Mapping[str, tuple[int, ...]], batch_axis: int, dynamic: bool) -> dict[str, Shape]:
    inputs = {}
    for index, (name, shape) in enumerate(declared.items()):
        extents = ("height", "width") if len(shape) == 4 else [f"extent{axis}" for axis in range(2, len(shape))]
        free = {batch_axis: "batch", **dict(enumerate(extents if dynamic else (), 2))}
        suffix = f"_{index}" * (index > 0)
        inputs[name] = tuple(symbol(free[a] + suffix, size) if a in free else size for a, size in enumerate(shape))
    return inputs


def _forced(lowered: Lowered) -> dict[Size, Size]:
    """What the guards leave no choice about: symbols that must be a number, or else one that must be another."""
    free: list[Size] = [size for shape in lowered.inputs.values() for size in shape if isinstance(size, Expr)]
    sides = [(guard.left, guard.right) for guard in lowered.guards if guard.relation == "=="]
    pinned = {name for a, b in sides if isinstance(a, int) or isinstance(b, int) for name in symbols(a - b)}
    numbers: dict[Size, Size] = {size: hint(size) for size in free if str(size) in pinned}
    pairs = (sorted(pair, key=free.index) for pair in sides if pair[0] in free and pair[1] in free)
    return numbers or next(({later: earlier} for earlier, later in pairs), {})
