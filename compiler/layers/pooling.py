"""Pooling over windows, whole images and pyramids."""

from demitasse.compiler.layers.context import Layer
from demitasse.compiler.layers.convolution import per_axis
from demitasse.compiler.layers.registry import layer_type
from demitasse.ir import ops
from demitasse.ir.build import (
    FLOAT_MAX,
    FLOAT_MIN,
    as_matrix,
    concat,
    equal,
    log,
    mean,
    reduce,
    reshape,
    stop,
    unfold,
    where,
)
from demitasse.ir.ops import Window
from demitasse.ir.value import Value
from demitasse.protos.schema import enum_name
from demitasse.support.errors import Error
from demitasse.support.sizes import hints

Windows = tuple[Window, ...]


def _windows(layer: Layer, x: Value, sizes: list[int], strides: list[int], pads: list[int], ceil: bool) -> Windows:
    """Rounding the output size up is padding the far side more, but in a padded layer no window may start there."""
    windows = []
    for extent, size, stride, pad in zip(x.shape[2:], sizes, strides, pads, strict=True):
        layer.require(size - 1, ">=", pad, f"pad {pad} must be smaller than the kernel size {size}")
        after = pad + (stride - 1) * ceil
        windows.append(Window(size, stride, pad, min(after, size - 1) if any(pads) else after))
        layer.require(
            extent, ">=", max(size - pad - after, 1), "its kernel needs an input of size {1} or more, not {0}"
        )
    return tuple(windows)


def _best_in_window(scores: Value, best: Value, candidates: Value) -> Value:
    """In each window, the least of the candidates whose score is the best. A NaN score beats any other."""
    is_best = where(equal(scores, scores), equal(scores, reshape(best, (*best.shape[:4], 1, 1))), 1)
    chosen = where(is_best, -candidates, -FLOAT_MAX)
    return reshape(-reduce("max", chosen, (4, 5)), best.shape[:4])


def _pool(layer: Layer, method: str, x: Value, windows: Windows) -> Value:
    if method != "STOCHASTIC":
        return ops.Pool({"MAX": "max", "AVE": "mean"}[method], windows)(x)
    if any(window.before for window in windows):
        raise Error("STOCHASTIC pooling takes no pad")
    if not layer.training:
        return ops.Pool("sum", windows)(x * x) / (ops.Pool("sum", windows)(x) + FLOAT_MIN)
    # Each element wins this race with a probability in proportion to its value.
    values = unfold(x, windows)
    scores = values / -log(layer.random(values.shape))
    return _best_in_window(scores, reduce("max", scores, (4, 5)), values)


@layer_type("Pooling", tops=range(1, 3))
def pooling(layer: Layer, x: Value) -> list[Value]:
    """The forks' `ceil_mode: false` is `round_mode: FLOOR`."""
    p = layer.proto.pooling_param
    layer.rank(x, 4)
    method, wants_mask = enum_name(p, "pool"), len(layer.proto.top) == 2
    strides, pads = per_axis(p, "stride", 2, 1, 1), per_axis(p, "pad", 2, 0, 0)
    if p.global_pooling:
        if any(map(p.HasField, ("kernel_size", "kernel_h", "kernel_w"))) or strides != [1, 1] or any(pads):
            raise Error("global_pooling takes no kernel size, stride or pad")
        for extent in x.shape[2:] * (method == "MAX"):
            layer.numbered(extent, "pixels along one axis")
        if method != "STOCHASTIC" and not wants_mask:
            return [mean(x, (2, 3)) if method == "AVE" else reduce("max", x, (2, 3))]
        x = layer.with_fixed(x, (2, 3))
        sizes = list(hints(x.shape[2:]))
    else:
        sizes = per_axis(p, "kernel_size", 2, None, 1)
    if p.HasField("ceil_mode") and p.HasField("round_mode"):
        raise Error("give either round_mode or ceil_mode, not both")
    windows = _windows(layer, x, sizes, strides, pads, ceil=p.ceil_mode and enum_name(p, "round_mode") == "CEIL")
    y = _pool(layer, method, x, windows)
    if method != "MAX" or not wants_mask:
        return [y]
    layer.numbered(x.shape[2] * x.shape[3], "pixels for its mask to name")
    positions = unfold(ops.Positions((1, 1, *x.shape[2:]))(), windows, fill=-1)
    return [y, stop(_best_in_window(unfold(x, windows, -FLOAT_MAX), y, positions))]


@layer_type("SPP")
def spatial_pyramid(layer: Layer, x: Value) -> Value:
    p = layer.proto.spp_param
    layer.rank(x, 4)
    x = layer.with_fixed(x, (2, 3))
    extents = hints(x.shape[2:])
    levels = []
    for bins in (2**level for level in range(layer.positive(p, "pyramid_height"))):
        sizes = [-(-extent // bins) for extent in extents]
        pads = [(size * bins - extent + 1) // 2 for size, extent in zip(sizes, extents, strict=True)]
        levels.append(_pool(layer, enum_name(p, "pool"), x, _windows(layer, x, sizes, sizes, pads, ceil=True)))
    return levels[0] if len(levels) == 1 else concat([as_matrix(level, 1) for level in levels], 1)
