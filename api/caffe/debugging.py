"""Log lines about a net's blobs: their shapes, and for `debug_info` their mean magnitudes as each layer runs."""

import numpy as np

from demitasse.caffe.engine import Engine
from demitasse.caffe.store import Store
from demitasse.runtime.log import log
from demitasse.runtime.native import Array
from demitasse.support.errors import printable


def log_shapes(store: Store) -> None:
    total = 0
    for layer in store.net.layers:
        log.info(f"Setting up {printable(layer.proto.name)}")
        for array in (store.blobs[top].read() for top in layer.tops):
            log.info(f"Top shape: {''.join(f'{size} ' for size in array.shape)}({array.size})")
            total += array.nbytes
        log.info(f"Memory required for data: {total}")  # by Caffe's count, which ignores all sharing


def _size(array: Array) -> str:
    return f"{np.abs(array).sum() / max(array.size, 1):g}"


def _keys(engine: Engine, position: int) -> tuple[str, ...]:
    slots = engine.store.table.by_layer.get(position)
    return slots.keys if slots else ()


def log_forward(engine: Engine, position: int) -> None:
    layer, store = engine.store.net.layers[position], engine.store
    head = f"    [Forward] Layer {layer.proto.name},"
    for top in layer.tops:
        log.info(f"{head} top blob {top} data: {_size(store.blobs[top].array)}")
    for index, key in enumerate(_keys(engine, position)):
        name = layer.proto.param[index].name if index < len(layer.proto.param) else ""
        log.info(f"{head} param blob {name or index} data: {_size(store.arrays[key])}")


def log_backward(engine: Engine, position: int) -> None:
    layer, need = engine.store.net.layers[position], engine.open.needs[position]
    head = f"    [Backward] Layer {layer.proto.name},"
    for bottom, needed in zip(layer.bottoms, need.bottoms, strict=True):
        if needed:
            log.info(f"{head} bottom blob {bottom} diff: {_size(engine.store.diffs[bottom].array)}")
    for index, (key, needed) in enumerate(zip(_keys(engine, position), need.blobs, strict=True)):
        if needed:
            log.info(f"{head} param blob {index} diff: {_size(engine.parameter_diff(key).read())}")


def log_norms(engine: Engine) -> None:
    keys = engine.store.parameters
    both = [engine.store.arrays[key] for key in keys], [engine.parameter_diff(key).read() for key in keys]
    sums = ", ".join(f"{sum(np.abs(array).sum() for array in arrays):g}" for arrays in both)
    lengths = ", ".join(f"{sum(np.square(array).sum() for array in arrays) ** 0.5:g}" for arrays in both)
    log.info(f"    [Backward] All net params (data, diff): L1 norm = ({sums}); L2 norm = ({lengths})")
