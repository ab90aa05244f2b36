"""The irregular operations on a GPU. They take the CPU's arguments, but most give each row a whole block of threads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from demitasse.codegen.kernels import search
from demitasse.codegen.kernels.writer import Launch, Writer
from demitasse.ir import ops
from demitasse.ir.value import Op

_BLOCK_THREADS: dict[type[Op], int] = {
    ops.NonMaxSuppression: 512,
    ops.Nonzero: 128,
    ops.Scatter: 1024,
    ops.ScatterAdd: 32,  # as every warp reads all the indices
    ops.TopK: 256,
}


def _by_row(kind: type[Op], writer: Writer) -> Launch:
    launch = search.ALGORITHMS[kind](writer)
    return replace(launch, variables=launch.variables | {"block_threads": _BLOCK_THREADS[kind]}, in_blocks=True)


ALGORITHMS: dict[type[Op], Callable[[Writer], Launch]] = search.ALGORITHMS | {
    kind: partial(_by_row, kind) for kind in _BLOCK_THREADS
}
