"""Direct convolution and matrix products: register tiles of pixels by output channels, with no im2col copy."""

from typing import Any

from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.codegen.targets import LINE_FLOATS
from demitasse.ir import tuned
from demitasse.ir.layout import axis_order, coalesce
from demitasse.ir.tuned import DEPTH_STEP
from demitasse.support.sizes import Size, ceil_div, hint, maximum, minimum, product, round_up

_MOST_ROWS = 1024  # in one task, whose row addresses are on the stack
_SPAN = 160  # the most terms that a sparse tile takes from one list, which counts them in bytes
_SWEPT_ROWS = 64  # enough to repay bringing a panel one cache nearer
_SHALLOW = 64  # terms, beside which finding where each sum goes would cost much
# For each byte, the places of its set bits, one in each byte of a word.
_PLACES = [hex(int.from_bytes(bytes(bit for bit in range(8) if byte >> bit & 1), "little")) for byte in range(256)]
_SHORT_RUN = 32  # terms that are written out in full rather than looped over


def panel_ends(writer: Writer, tile: tuned.Tile, outputs: int) -> dict[str, Any]:
    """What the templates' `output_tile` macro asks. `lengths` are those of the vectors, for each kind of panel.

    Part of a vector is stored much faster if its length is in the source, so such a last panel has code of its own.
    """
    lanes = writer.target.lanes
    whole_panels, spare = divmod(outputs, tile.vectors * lanes)
    whole, whole_vectors = [lanes] * tile.vectors, spare % lanes == 0
    last = [min(spare - start, lanes) for start in range(0, spare, lanes)]
    return {
        "ragged": spare > 0,
        "whole_vectors": whole_vectors,
        "may_end_early": whole_vectors and spare > 0,
        "lengths": [whole] if whole_vectors else [whole, last] if whole_panels else [last],
        "in_registers": not writer.output.has_long_functions,
    }


def _in_spans(writer: Writer, tile: tuned.Tile, run: int, runs: int, sweep: Size, uses: Size) -> Size:
    """Adds what the sparse template asks, and returns the floats of scratch that its sums and lists take."""
    width, passes = tile.vectors * writer.target.lanes, -(-run // _SPAN)
    span = hint(round_up(-(-run // passes), LINE_FLOATS))
    list_bytes = span + LINE_FLOATS  # whole words are written, so the last one overhangs
    pass_bytes = sweep * runs * list_bytes
    sum_floats = round_up(sweep * tile.rows * width, LINE_FLOATS) * (passes > 1)
    writer.arguments.add(span=span, runs=runs, list_bytes=list_bytes, pass_bytes=pass_bytes, sum_floats=sum_floats)
    # The next span's weights are sent for if they lie in one piece, and else the next panel's.
    share = round_up(ceil_div(span * runs * width, uses), 2 * LINE_FLOATS)
    writer.arguments.add(prefetch_lead=span if runs == 1 else run * runs, prefetch_share=share)
    return sum_floats + round_up(passes * pass_bytes // 4, LINE_FLOATS)


def _with_borders(writer: Writer, op: tuned.Gemm) -> dict[str, Any]:
    x, shape = writer.anchor.inputs[0], writer.kernel.shape
    image, plane, row, column = writer.layouts[x].strides
    writer.arguments.add(height=shape[2], width=shape[3], in_height=x.shape[2], in_width=x.shape[3])
    writer.arguments.add(image_step=image, plane_step=plane, row_step=row, column_step=column)
    return {"windows": op.windows, "planes": hint(x.shape[1])}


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
    weight_bytes = 4 * depth * op.outputs
    # A block's inputs stay in the cache, unless that would leave too few rows to repay a pass over far weights.
    cached_rows = min(_MOST_ROWS, target.l2_bytes // 3 // hint(row_bytes))
    least_rows = _SWEPT_ROWS if weight_bytes > target.l2_bytes else 1
    most_tiles = max(cached_rows // tile.rows, -(-least_rows // tile.rows))
    cycles = rows * depth * op.outputs // (2 * target.lanes)
    by_panels = tuned.splits_weights(depth * op.outputs, hint(x.count))
    least_tiles = _SWEPT_ROWS // tile.rows if weight_bytes > target.l2_bytes // 8 else 1  # each task fetches them anew
    all_panels, repeats_work = hint(panels) * op.groups, packs or op.sparse
    tasks = writer.share_product(tiles, most_tiles, all_panels, cycles, by_panels, repeats_work, least_tiles)
    # Small weights stay cached whatever the order, so a few tiles take all panels and write their rows whole.
    is_small = weight_bytes <= target.l2_bytes // 4
    sweep = minimum(
        min(_SWEPT_ROWS // tile.rows, most_tiles) if is_small and (all_panels > 1 or op.sparse) else most_tiles, tiles
    )
    if depth <= _SHALLOW:
        arguments.written_strides += (op.outputs,)
    uses = maximum(minimum(sweep, ceil_div(tiles, arguments.sizes["blocks"])), 1)
    unrolled = 0 if op.sparse else run if run <= _SHORT_RUN and run % DEPTH_STEP else run % DEPTH_STEP
    writer.weights()
    arguments.add(rows=rows, channels=channels, outputs=outputs, panels=panels, panel_floats=depth * width, sweep=sweep)
    arguments.add(run=run - unrolled)
    listed_floats = _in_spans(writer, tile, run, depth // run, sweep, uses) if op.sparse else 0
    if packs or op.sparse:
        arguments.scratch(listed_floats + minimum(most_tiles, tiles) * tile.rows * pitch * packs)
    if packs:
        arguments.add(pitch=pitch, all_channels=x.shape[1], packed_start=listed_floats)
    prefetches = 0 if is_small else writer.prefetches(tile, uses, 2 if op.sparse else DEPTH_STEP)
    results = tuned.Tile(tile.rows, (tile.vectors + 1) // 2) if op.folded else tile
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
        "places": _PLACES,
        "pairs": op.pairs,
        "folded": op.folded,
        "looped": run > unrolled,
        "unrolled": unrolled,
        "feeds": writer.feeds,
        "flat": len(flat) <= 1,
        "results": results,
        "panel_ends": panel_ends(writer, results, outputs),
        "prefetches": prefetches,
    }
    template = "sparse" if op.sparse else "gemm"
    if any(window.before or window.after for window in op.windows):
        template, variables = "bordered", variables | _with_borders(writer, op)
    kinds = [kind for kind, holds in {"sparse": op.sparse, "bf16": op.pairs, "folded": op.folded}.items() if holds]
    return Launch(template, " ".join([*kinds, "direct" if op.windows else "matmul", str(tile)]), tasks, variables)
