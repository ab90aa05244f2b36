"""Matching the blobs of a weight file to a net's parameters, by layer name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from demitasse.support.errors import Error, listed, quoted, suggestion
from demitasse.support.sizes import shape_text

if TYPE_CHECKING:  # a plan names its Slots, and loads without protobuf
    from demitasse.protos.weights import Array, StoredLayers


@dataclass(frozen=True)
class Slots:
    """One layer's parameters. Layers that share a parameter give it the same key."""

    layer: str
    keys: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]


def match_weights(wanted: Sequence[Slots], stored: StoredLayers, source: str) -> dict[str, Array]:
    """The stored array for each parameter that has one. Layers that the net lacks are passed over."""
    by_name: dict[str, list[Slots]] = {}
    for slots in wanted:
        by_name.setdefault(slots.layer, []).append(slots)
    users = Counter(key for slots in wanted for key in slots.keys)
    found = {}
    for name, blobs in stored:
        namesakes = by_name.get(name)
        if not namesakes or not blobs:
            continue
        slots = namesakes.pop(0) if len(namesakes) > 1 else namesakes[0]
        place = f"{source}: layer {quoted(name)}"
        absent = [key for index, key in enumerate(slots.keys) if index not in blobs]
        if any(users[key] == 1 for key in absent) or not all(0 <= index < len(slots.keys) for index in blobs):
            raise Error(f"{place}: the file has {len(blobs)} blobs but the net needs {len(slots.keys)}")
        for index, blob in blobs.items():
            key, shape = slots.keys[index], slots.shapes[index]
            if not blob.fits(shape):
                raise Error(
                    f"{place}: blob {index} is {shape_text(blob.values.shape)} in the file but {shape_text(shape)} "
                    "in the net; to learn this layer anew, rename it"
                )
            found[key] = blob.values.reshape(shape)
    return found


def unmatched_layers(wanted: Sequence[Slots], found: dict[str, Array]) -> list[str]:
    return [slots.layer for slots in wanted if not all(key in found for key in slots.keys)]


def match_all_weights(
    wanted: Sequence[Slots], stored: StoredLayers, source: str, given: dict[str, Array]
) -> dict[str, Array]:
    """Like `match_weights`, but every parameter that is not already `given` must be in the file."""
    found = given | match_weights(wanted, stored, source)
    if missing := unmatched_layers(wanted, found):
        unused = {name for name, blobs in stored if blobs} - {slots.layer for slots in wanted}
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise Error(
            f"{source}: it has no weights for layer {listed(missing[:5])}{more}{suggestion(missing[0], unused)}"
        )
    return found
