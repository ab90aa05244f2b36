"""Fitting a script's arrays to a net's batch."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from demitasse.caffe.memory import Blob
from demitasse.caffe.refusals import BadValue
from demitasse.runtime.native import Array
from demitasse.support.errors import Error, quoted
from demitasse.support.sizes import shape_text


def _numbers(role: str, name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(np.float32)
    except (TypeError, ValueError):
        raise BadValue(f"{role}{quoted(name)} is not an array of numbers") from None


def copy_batch(role: str, name: str, blob: Array, values: ArrayLike) -> None:
    array = _numbers(role, name, values)
    try:
        if array.shape[:1] != blob.shape[:1]:
            raise ValueError
        blob[...] = array
    except ValueError:
        raise Error(
            f"{role}{quoted(name)} has shape {shape_text(array.shape)} but its blob is {shape_text(blob.shape)}; "
            "reshape the blob first, or use forward_all for another batch size"
        ) from None


def in_batches(
    given: Mapping[str, ArrayLike],
    blobs: Mapping[str, Blob],
    run: Callable[[dict[str, Array]], Sequence[dict[str, Array]]],
) -> list[dict[str, Array]]:
    """Run on any number of items, a batch at a time; the last batch is padded with zeros."""
    arrays = {name: _numbers("", name, values) for name, values in given.items()}
    if not arrays or not all(array.ndim for array in arrays.values()) or not (batch := blobs[next(iter(arrays))].num):
        raise Error("to run in batches, a net needs inputs, and each needs a first axis to hold its items")
    counts = {len(array) for array in arrays.values()}
    if len(counts) > 1:
        raise Error(f"the arrays have different numbers of items: {sorted(counts)}")
    (count,), results = counts, []
    for first in range(0, max(count, 1), batch):
        chunk = {name: array[first : first + batch] for name, array in arrays.items()}
        padded = {name: np.pad(x, [(0, batch - len(x))] + [(0, 0)] * (x.ndim - 1)) for name, x in chunk.items()}
        results.append([{name: np.array(x, ndmin=1) for name, x in each.items()} for each in run(padded)])
    # A loss has one value per batch, which the padding must not trim.
    return [
        {
            name: np.concatenate([part[name] for part in parts])[: count if len(x) == batch else None]
            for name, x in parts[0].items()
        }
        for parts in zip(*results, strict=True)
    ]
