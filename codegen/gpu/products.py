"""Convolution, its filters' gradient and matrix products, as one tiled product whose operands are indexed differently.

Rows, columns and terms are each counted in digits, and an operand's coordinates are C expressions of those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from demitasse.codegen.gpu.writer import digits, lanes_along
from demitasse.codegen.hooks import Hook
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import gpu, tuned
from demitasse.ir.layout import axis_order
from demitasse.ir.ops import Window
from demitasse.support.sizes import Size, ceil_div, hint, product, round_up

_SPLIT_PRODUCTS = ["multiply_low_high", "multiply_high_low", "multiply_high_high"]


@dataclass(frozen=True)
class _Access:
    """How a hook is called. Vectors lie along the last of `coordinates`, which moves with the digit `along`."""

    coordinates: Mapping[int, str]  # by axis
    along: str
    bounds: Sequence[tuple[str, str]] = field(default_factory=list)  # coordinates that may be in the padding


def squares_per_warp(tile: tuned.Tile) -> int:
    """Two halve the reads of shared memory, where that leaves a block four warps."""
    return 2 if tile.rows * tile.vectors >= 8 * gpu.UNIT**2 else 1


def in_tiles(
    writer: Writer,
    template: str,
    name: str,
    groups: Size,
    row_digits: Mapping[str, Size],
    column_digits: Mapping[str, Size],
    sums: _Access,
    variables: Mapping[str, Any],
) -> Launch:
    """A block for each tile of each part of the sums, and what templates/cuda/delivery.j2 needs to deliver it."""
    op, precision = writer.anchor.op, writer.target.precision
    assert isinstance(op, gpu.BlockConv | gpu.BlockFilters | tuned.Contraction)
    rows, columns = product(row_digits.values()), product(column_digits.values())
    down, across = ceil_div(rows, op.tile.rows), ceil_div(columns, op.tile.vectors)
    blocks = {"part": op.parts, "group": groups, "down": down, "across": across}
    writer.arguments.add(rows=rows, columns=columns)
    shared = {
        "output": writer.output.function(
            writer.arguments, list(sums.coordinates), lanes_along(column_digits[sums.along])
        ),
        "coordinates": list(sums.coordinates.values()),
        "row_digits": digits(writer, row_digits),
        "column_digits": digits(writer, column_digits),
        "blocks": digits(writer, blocks),
        "precision": precision,
        "factor": {"fp16": "f16", "bf16": "bf16"}.get(precision, "tf32"),
        "is_split": writer.target.splits_floats,
        "multiplications": _SPLIT_PRODUCTS if writer.target.splits_floats else ["multiply"],
    }
    algorithm = f"{name} {op.tile} {precision}" + f", {hint(op.parts)} parts" * (op.parts != 1)
    return Launch(template, algorithm, product(blocks.values()), {**variables, **shared}, in_blocks=True)


def _product(
    writer: Writer,
    name: str,
    groups: Size,
    counted: tuple[dict[str, Size], dict[str, Size], dict[str, Size]],
    accesses: Mapping[str, _Access],
) -> Launch:
    """`counted` has the digits of rows, columns and terms. `accesses`, by hook, are for rows, columns and sums."""
    op, arguments = writer.anchor.op, writer.arguments
    assert isinstance(op, gpu.BlockConv | gpu.BlockFilters | tuned.Contraction)
    extents, tile = counted[0] | counted[1] | counted[2], (op.tile.rows, op.tile.vectors)
    depth = product(counted[2].values())
    functions = {
        hook: getattr(writer, hook).function(arguments, list(access.coordinates), lanes_along(extents[access.along]))
        for hook, access in list(accesses.items())[:2]
    }
    operands = [
        {
            "hook": hook,
            "limit": ("rows", "columns")[side],
            "origin": ("top", "left")[side],
            "digits": digits(writer, counted[side]),
            "extent": tile[side],
            "lanes": functions[hook].alignment,
            "along_depth": access.along in counted[2],
            "coordinates": list(access.coordinates.values()),
            "bounds": access.bounds,
        }
        for side, (hook, access) in enumerate(list(accesses.items())[:2])
    ]
    arguments.add(depth=depth, share=round_up(ceil_div(depth, op.parts), 2 * gpu.STAGE))
    variables = functions | {
        "operands": operands,
        "depth": digits(writer, counted[2]),
        "units": squares_per_warp(op.tile),
        "block_threads": tile[0] * tile[1] // (gpu.UNIT * squares_per_warp(op.tile)),
    }
    return in_tiles(writer, "product", name, groups, counted[0], counted[1], accesses["output"], variables)


@dataclass(frozen=True)
class Convolution:
    """The digits and coordinates that a convolution and its filters' gradient have in common."""

    pixels: dict[str, Size]
    filter: dict[str, Size]
    outputs: dict[str, Size]
    taps: list[str]  # for each axis
    patches: _Access

    @classmethod
    def of(cls, writer: Writer, windows: Sequence[Window], groups: int, result: Sequence[Size]) -> "Convolution":
        """`result` is the shape of the convolution's."""
        x, arguments = writer.anchor.inputs[0], writer.arguments
        channels, outputs = x.shape[1] // groups, result[1] // groups
        arguments.add(images=x.shape[0], channels=channels, outputs=outputs, all_outputs=result[1])
        taps = [f"tap{axis}" if window.size > 1 else "0" for axis, window in enumerate(windows, 2)]
        coordinates, bounds = {0: "image"}, []
        for axis, (window, tap) in enumerate(zip(windows, taps, strict=True), 2):
            coordinates[axis] = f"place{axis} * {window.stride} + {tap} * {window.dilation} - {window.before}"
            if window.before > 0 or window.after > 0:
                bounds.append((coordinates[axis], arguments.size(f"in_extent{axis}", x.shape[axis])))
        return cls(
            {"image": x.shape[0], **{f"place{axis}": size for axis, size in enumerate(result[2:], 2)}},
            {**{tap: w.size for tap, w in zip(taps, windows, strict=True) if w.size > 1}, "channel": channels},
            {"output_channel": outputs},
            taps,
            _Access(coordinates | {1: "group * a->channels + channel"}, "channel", bounds),
        )

    def results(self, image: str) -> _Access:
        coordinates = [image, *list(self.pixels)[1:], _OUTPUT]
        return _Access(dict(zip(axis_order(len(coordinates), True), coordinates, strict=True)), "output_channel")


_OUTPUT = "group * a->outputs + output_channel"


def convolution(writer: Writer) -> Launch:
    op = writer.anchor.op
    assert isinstance(op, gpu.BlockConv)
    conv = Convolution.of(writer, op.windows, op.groups, writer.kernel.shape)
    weights = _Access(dict(enumerate([_OUTPUT, *conv.taps, "channel"])), "channel")
    accesses = {"input": conv.patches, "second": weights, "output": conv.results("part * a->images + image")}
    return _product(writer, "implicit gemm", op.groups, (conv.pixels, conv.outputs, conv.filter), accesses)


def filters(writer: Writer) -> Launch:
    op, g = writer.anchor.op, writer.anchor.inputs[1]
    assert isinstance(op, gpu.BlockFilters)
    conv = Convolution.of(writer, op.windows, op.groups, g.shape)
    coordinates = {0: f"part * a->all_outputs + {_OUTPUT}", **dict(enumerate(conv.taps, 2)), 1: "channel"}
    accesses = {"second": conv.results("image"), "input": conv.patches, "output": _Access(coordinates, "channel")}
    name = "filters by a warpgroup," if op.together else "filters"
    launch = _product(writer, name, op.groups, (conv.outputs, conv.filter, conv.pixels), accesses)
    return replace(launch, template="product_together", starts_early=False) if op.together else launch


def _matrix(hook: Hook, digit: str) -> _Access:
    """An operand of shape (1, depth, rows or columns), read along the axis on which its elements are nearer."""
    _, down, across = (abs(hint(stride)) or float("inf") for stride in hook.strides()[0])
    return _Access({2: digit, 1: "k"}, "k") if down < across else _Access({1: "k", 2: digit}, digit)


def matmul(writer: Writer) -> Launch:
    a, b = writer.anchor.inputs
    sums = _Access({0: "part * a->rows + i", 1: "j"}, "j")
    accesses = {"input": _matrix(writer.input, "i"), "second": _matrix(writer.second, "j"), "output": sums}
    return _product(writer, "matmul", 1, ({"i": a.shape[2]}, {"j": b.shape[2]}, {"k": a.shape[1]}), accesses)
