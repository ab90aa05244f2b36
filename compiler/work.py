"""How much arithmetic a kernel does and how much memory it moves, for profiles."""

from demitasse.ir import gpu, ops, tuned
from demitasse.ir.layout import Layout
from demitasse.ir.schedule import Chain, Kernel, occupies_memory
from demitasse.ir.value import Value
from demitasse.support.sizes import Size, product


def _winograd_products(pixels: Value, windows: tuple[ops.Window, ...], block: tuple[int, ...], pool: int = 1) -> Size:
    """For one input channel and all the output channels."""
    points = (
        tuned.winograd_blocks(extent * pool, length, window.dilation) * (length + window.size - 1)
        for extent, window, length in zip(pixels.shape[2:], windows, block, strict=True)
    )
    return product([*pixels.shape[:2], *points])


def _terms(anchor: Value) -> Size:
    x, op = anchor.inputs[0], anchor.op
    match op:
        case tuned.Winograd():
            return _winograd_products(anchor, op.windows, op.block, op.pool) * (x.shape[1] // op.groups)
        case tuned.WinogradFilters():
            return _winograd_products(anchor.inputs[1], op.windows, op.block) * (x.shape[1] // op.groups)
        case tuned.Gemm():
            results = x.shape[0] * product(anchor.shape[1:])  # a GPU's parts lie one above another
            return results * (x.shape[1] // op.groups) * product(window.size for window in op.windows)
        case gpu.BlockFilters():
            return anchor.inputs[1].count * product(anchor.shape[1:])
        case tuned.Gemv() | tuned.Crossed():
            return anchor.count * x.shape[1]
        case tuned.Contraction():
            return x.count * anchor.shape[1]
        case tuned.Stencil() | tuned.ArgMax():
            return anchor.count * product(window.size for window in op.windows)
        case tuned.Spread() | tuned.Correlation():
            return x.count * product(window.size for window in op.windows)
    return x.count


def operations(kernel: Kernel) -> Size:
    """Two for each term of its sums, as its algorithm forms them: fewer for Winograd, but with any zeros counted."""
    if isinstance(kernel, Chain):
        return sum(map(operations, kernel.stages))
    return 2 * _terms(kernel.anchor) if kernel.anchor else product(kernel.shape) * len(kernel.epilogue)


def traffic(kernel: Kernel, layouts: dict[Value, Layout]) -> Size:
    """Bytes, if each operand were read or written once."""

    def distinct(value: Value) -> Size:
        while isinstance(value.op, ops.Broadcast | ops.Unfold | ops.Transpose | ops.Reshape):
            value = value.inputs[0]
        return value.count

    touched = {value for value, _ in kernel.reads()} | set(kernel.stores)
    return 4 * sum(distinct(value) for value in touched if occupies_memory(layouts[value]))
