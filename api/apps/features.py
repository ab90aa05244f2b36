"""A net's blobs for each picture of a folder, or each record of a database."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from demitasse.apps.image_model import ImageModel
from demitasse.apps.photos import decode_photo, find_photos, read_photo
from demitasse.apps.preprocessing import Pixels, Preprocessing
from demitasse.apps.streams import Report, loading, warn
from demitasse.protos.datum import datum_values, parse_datum
from demitasse.runtime.data.backends import BACKENDS
from demitasse.runtime.data.databases import Database, key_text
from demitasse.runtime.data.source import naming
from demitasse.runtime.native import Array
from demitasse.runtime.team import Team
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath
from demitasse.support.sizes import shape_text

BATCH = 16


class Item(NamedTuple):
    position: int  # among all inputs, counting other shards' and those that cannot be read
    name: str  # a file's path, or a record's key
    label: int | None  # a record's


@dataclass(frozen=True)
class Features:
    items: list[Item]
    blobs: dict[str, Array]  # with a row for each item


class _Input(NamedTuple):
    name: str
    record: bytes | None = None
    place: str = ""


def _inputs(paths: Iterable[StrPath]) -> Iterator[_Input]:
    for path in paths:
        kinds = [name for name, kind in BACKENDS.items() if os.path.isfile(os.path.join(path, kind.marker))]
        if not kinds:
            yield from map(_Input, find_photos([path]))
            continue
        database = Database(path, kinds[0])
        try:
            yield from (_Input(key_text(key), bytes(data), database.record_name(key)) for key, data in database.items())
        finally:
            database.close()


def _load(source: _Input, steps: Preprocessing) -> tuple[Pixels, int | None]:
    if source.record is None:
        return steps.resized(read_photo(source.name, steps.side)), None
    with naming(source.place):
        datum = parse_datum(source.record)
        if datum.encoded:
            return steps.resized(decode_photo(io.BytesIO(datum.data), "its data", steps.side)), datum.label
        values = datum_values(datum)
        if values.shape in (steps.shape, steps.resized_shape):  # made for this net
            return values, datum.label
        if values.dtype != np.uint8 or len(values) not in (1, 3):
            raise Error(f"it is {shape_text(values.shape)}, neither a picture nor the net's {shape_text(steps.shape)}")
        rgb = np.broadcast_to(values[::-1], (3, *values.shape[1:]))
        return steps.resized(Image.fromarray(rgb.transpose(1, 2, 0))), datum.label


def _in_order(shares: Sequence[Features]) -> Features:
    if len(shares) == 1:
        return shares[0]
    items = [item for share in shares for item in share.items]
    order = np.argsort([item.position for item in items])
    blobs = {name: np.concatenate([share.blobs[name] for share in shares])[order] for name in shares[0].blobs}
    return Features(sorted(items), blobs)


def extract(
    model: ImageModel,
    paths: Iterable[StrPath],
    blobs: Sequence[str] | None = None,
    *,
    shard: tuple[int, int] = (0, 1),
    team: Team | None = None,
    device: str = "cpu",
    threads: int | None = None,
    report: Report = warn,
) -> Iterator[Features]:
    """Batch by batch, in order. A shard that has no inputs gives one batch of no items.

    paths: pictures, folders of them, or databases.
    blobs: by default the one that classes are scored from.
    shard: (index, count) takes every count-th input, from the index-th on.
    team: its ranks share out the work. Each gets all the batches, and must take them; only the leader reports.
    """
    (index, count), team, steps = shard, team or Team(), model.preprocessing
    if not 0 <= index < count:
        raise Error(f"there is no shard {index} of {count}: they are numbered from 0")
    threads = team.threads(threads)
    net = model.compile(blobs or model.scoring_layer.bottom[:1], team.device(device) or device, threads)

    def load(numbered: tuple[int, _Input]) -> tuple[Item, Pixels] | Error:
        """An input that cannot be read keeps its place in the batch, so that the ranks stay in step."""
        position, source = numbered
        try:
            pixels, label = _load(source, steps)
        except Error as error:
            return error
        return Item(position, source.name, label), steps.centre(pixels)

    def run(loaded: list[tuple[Item, Pixels]]) -> Features:
        crops = [crop for _, crop in loaded] or [np.zeros(steps.shape)]  # even no rows have a shape
        outputs = net(steps.normalized(crops))
        for name, array in outputs.items():
            if array.shape[:1] != (len(crops),):
                raise Error(f"blob {quoted(name)} is {shape_text(array.shape)}, so it has no row for each picture")
        return Features([item for item, _ in loaded], {name: array[: len(loaded)] for name, array in outputs.items()})

    ours = islice(enumerate(_inputs(paths)), index + count * team.rank, None, count * team.size)
    batches, is_empty = batched((one for _, one in loading(load, ours, report, 2 * BATCH, threads)), BATCH), True
    while team.anyone(bool(batch := next(batches, ()))):
        loaded = [one for one in batch if not isinstance(one, Error)]
        shares = team.gather((run(loaded) if loaded else None, [one for one in batch if isinstance(one, Error)]))
        for error in chain(*(errors for _, errors in shares if team.leads)):
            report(error)
        if found := [features for features, _ in shares if features]:
            is_empty = False
            yield _in_order(found)
    if is_empty:
        if count == 1:
            raise Error("there is no picture or record that can be read")
        yield run([])
