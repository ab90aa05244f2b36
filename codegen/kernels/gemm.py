"""Direct convolution and matrix products: register tiles of pixels by output channels, with no im2col copy."""

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import axis_order, coalesce
from demitasse.ir.tuned import DEPTH_STEP
from demitasse.support.sizes import Size, ceil_div, hint, maximum, minimum, product, round_up

_MOST_ROWS = 1024  # in one task, whose row addresses are on the stack
_MARKED = 64  # terms whose marks share a word
_SHORT_RUN = 32  # terms that are written out in full rather than looped over


def tile_outputs(writer: Writer, tile: tuned.Tile, outputs: int, is_known: bool = False) -> dict[str, bool]:
    """What the templates' `output_tile` macro asks. The count of outputs `is_known` if the source has it."""
    lanes = writer.target.lanes
    return {
        "ragged": outputs % (tile.vectors * lanes) != 0,
        "whole_vectors": outputs % lanes == 0,
        "in_registers": (is_known or outputs % lanes == 0) and not writer.output.has_long_functions,
    }


def gemm(writer: Writer) -> Launch:
    op, x, arguments, target = writer.anchor.op, writer.anchor.inputs[0], writer.arguments, writer.target
    assert isinstance(op, tuned.Gemm)
    shape, sink, tile = writer.kernel.shape, writer.output, op.tile
    channels, outputs = hint(x.shape[1]) // op.groups, op.outputs // op.groups
    width = tile.vectors * target.lanes // (1 + op.folded)
    depth = channels * hint(product(window.size for window in op.windows))
    pixel_axes = axis_order(x.rank, channels_last=True)[:-1]
    rows = product(shape[axis] for axis in pixel_axes)
    packs = bool(writer.kernel.prologue)

    if packs:
        read = writer.input.strides()
        taps: list[tuple[Size, Size]] = [(channels, 1)]
    else:
        layout = writer.layouts[x]
        spatial = list(zip(layout.strides[2:], op.windows, strict=True))
        read = [(*layout.strides[:2], *(stride * window.stride for stride, window in spatial))]
        # Taps that follow each other in memory make one longer run.
        spread = [(window.size, stride * window.dilation) for stride, window in spatial]
        terms = [(channels, layout.strides[1]), *spread] if op.planar else [*spread, (channels, 1)]
        extents, steps = zip(*terms, strict=True)
        taps = [(extent, steps[axis]) for extent, axis in coalesce(extents, range(len(extents)), [steps])]
        taps += [(1, 1)] * (not taps or taps[-1][1] != 1)
        arguments.pointer("x", layout)
    run = hint(taps.pop()[0])
    runs: list[tuple[Size, int | None]] = [*coalesce(shape, pixel_axes, read + sink.strides())] or [(1, None)]
    axes = [axis for _, axis in runs]
    flat = coalesce(shape, pixel_axes, sink.strides())

    tiles, panels = ceil_div(rows, tile.rows), ceil_div(outputs, width)
    pitch = round_up(hint(x.shape[1]), LINE_FLOATS) + LINE_FLOATS  # rows a power of two apart would share cache sets
    row_bytes = 4 * (pitch if packs else min(depth, 3 * channels))
    most_tiles = max(1, min(_MOST_ROWS, target.l2_bytes // 3 // hint(row_bytes)) // tile.rows)
    weight_bytes = 4 * depth * op.outputs
    cycles = rows * depth * op.outputs // (2 * target.lanes)
    by_panels = tuned.splits_weights(depth * op.outputs, hint(x.count))
    tasks = writer.share_product(tiles, most_tiles, hint(panels) * op.groups, cycles, by_panels, repeats_work=packs)
    # Small weights stay cached whatever the order, so each tile takes all panels and writes its rows whole.
    is_small = weight_bytes <= target.l2_bytes // 4
    sweep = 1 if is_small and panels * op.groups != 1 else minimum(most_tiles, tiles)
    writer.weights()
    arguments.add(rows=rows, channels=channels, outputs=outputs, panels=panels, panel_floats=depth * width, sweep=sweep)
    words = depth // run * ceil_div(run, _MARKED)
    mark_floats = round_up(2 * words * minimum(most_tiles, tiles), LINE_FLOATS) * op.sparse
    if packs or op.sparse:
        arguments.scratch(mark_floats + minimum(most_tiles, tiles) * tile.rows * pitch * packs)
    if packs:
        arguments.add(pitch=pitch, all_channels=x.shape[1], mark_floats=mark_floats)
    unrolled = 0 if op.sparse else run if run <= _SHORT_RUN and run % DEPTH_STEP else run % DEPTH_STEP
    arguments.add(run=run - unrolled)
    prefetches = 0
    if not is_small:
        uses = minimum(sweep, ceil_div(tiles, arguments.sizes["blocks"]))
        prefetches = writer.prefetches(tile, uses, 2 if op.sparse else DEPTH_STEP)
    if op.sparse:
        arguments.add(words=words, prefetch_share=ceil_div(depth * width, maximum(uses, 1)) if prefetches else 0)
    variables = {
        "tile": tile,
        "most_rows": _MOST_ROWS,
        "input": packs and writer.input.function(arguments, [*axes, 1]),
        "output": sink.function(arguments, [*(axes if len(flat) > 1 else [flat[0][1] if flat else None]), 1]),
        "digits": [(f"i{i}", arguments.size(f"n{i}", extent)) for i, (extent, _) in enumerate(runs)],
        "steps": [] if packs else [arguments.size(f"x_s{i}", read[0][axis or 0]) for i, axis in enumerate(axes)],
        "taps": [
            (hint(n) if depth <= _SHORT_RUN else arguments.size(f"taps{i}", n), arguments.size(f"tap_s{i}", s))
            for i, (n, s) in enumerate(taps)
        ],
        "sparse": op.sparse,
        "pairs": op.pairs,
        "folded": op.folded,
        "outputs": outputs,
        "looped": run > unrolled,
        "unrolled": unrolled,
        "flat": len(flat) <= 1,
        **tile_outputs(writer, tile, outputs, is_known=op.folded),
        "prefetches": prefetches,
    }
    kinds = [kind for kind, holds in {"sparse": op.sparse, "bf16": op.pairs, "folded": op.folded}.items() if holds]
    return Launch("gemm", " ".join([*kinds, "direct" if op.windows else "matmul", str(tile)]), tasks, variables)
