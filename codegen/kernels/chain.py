"""A kernel that calls a chain's own kernels on bands of rows, and holds what passes between them in its scratch."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from demitasse.codegen.arguments import Arguments, Scratch
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import Layout
from demitasse.ir.schedule import Chain, vertical_window
from demitasse.support.sizes import Size, ceil_div, maximum, minimum, round_up

_HELD_FLOATS = 4  # that say which rows a ring holds


def chain(writer: Writer, names: Sequence[str], called: Sequence[Arguments]) -> Launch:
    """Given the algorithm and the arguments of each of its stages."""
    whole, arguments = writer.kernel, writer.arguments
    assert isinstance(whole, Chain)
    floats: Size = round_up(_HELD_FLOATS * len(called), LINE_FLOATS)
    links = [stage.stores[0] for stage in whole.stages[:-1]]
    stages: list[dict[str, Any]] = []
    for k, (stage, theirs) in enumerate(zip(whole.stages, called, strict=True)):
        assert stage.anchor
        pointers = {}
        for name, place in theirs.pointers.items():
            if isinstance(place, Scratch):
                pointers[name] = "scratch"
            elif isinstance(place, Layout) and place.storage in links:
                pointers[name] = "sink" if place.storage in stage.stores else "source"
            else:
                pointers[name] = arguments.pointer(f"{name}_{k}", place)
        sizes = {name: arguments.size(f"{name}_{k}", size) for name, size in theirs.sizes.items()}
        arguments.add(**{f"height_{k}": stage.shape[2], f"width_{k}": stage.shape[3]})
        if k < len(links):
            pitch = writer.layouts[links[k]].strides[2]
            arguments.add(**{f"ring_{k}": floats, f"row_floats_{k}": pitch})
            floats += round_up(whole.rings[k] * pitch, LINE_FLOATS)
        op = stage.anchor.op
        stages.append(
            {
                "algorithm": names[k],
                "pointers": pointers,
                "sizes": sizes,
                "band": whole.bands[k],
                "window": vertical_window(stage) if isinstance(op, tuned.Stencil) else None,
                "tile": op.tile if isinstance(op, tuned.Gemm | tuned.Crossed) else None,
            }
        )
    own = [place.floats for theirs in called for place in theirs.pointers.values() if isinstance(place, Scratch)]
    rows = whole.shape[0] * whole.shape[2]
    # An even number, but the same for any threads: a crossed stage's last bits depend on where its bands start.
    tasks = minimum(round_up(ceil_div(rows, whole.bands[-1]), 2), rows)
    arguments.add(rows=rows, tasks=tasks, shared=floats)
    arguments.scratch(floats + reduce(maximum, [0, *own]))
    variables = {"stages": stages, "rings": whole.rings, "held_floats": _HELD_FLOATS}
    return Launch("chain", " > ".join(names), tasks, variables)
