"""The Data layer: records from a database."""

from collections.abc import Callable
from functools import partial

from demitasse.protos.schema import Message, enum_name
from demitasse.runtime.data.databases import Database, key_text
from demitasse.runtime.data.kernels import Kernels
from demitasse.runtime.data.order import Order, random_skip
from demitasse.runtime.data.source import Batch, Loader, Position, layer_stream, naming, required
from demitasse.runtime.data.transform import Record, Transform, record_values
from demitasse.runtime.native import Array

_SKIP_STEP = 4096  # keys in memory at a time


class RecordLoader(Loader):
    """The order follows from the seed alone, not the layer, so that databases of images and of labels stay paired."""

    def __init__(self, proto: Message, training: bool, seed: int, kernels: Kernels) -> None:
        settings = proto.data_param
        self._size, self._tops = required(settings, "batch_size"), len(proto.top)
        self._transform = Transform(kernels, proto.transform_param, training, layer_stream(proto))
        if settings.force_encoded_color and self._transform.color is None:
            self._transform.color = True
        self._database = Database(required(settings, "source"), enum_name(settings, "backend"))
        self._keys = self._database.keys() if settings.shuffle else []
        self._order = Order(len(self._keys), shuffle=True)
        skip = random_skip(settings.rand_skip, seed)
        self.start = Position(seed, skip, self._key_after(b"", skip))
        records, keys, _ = self._read(self.start, 1)
        with naming(self._database.record_name(keys()[0])):
            shape = self._transform.item_shape(record_values(records[0], self._transform.color)[0].shape)
        self.shapes = [(self._size, *shape), (self._size,)][: self._tops]

    def load(self, position: Position, spare: list[Array]) -> Batch:
        own, following = self.shard.split(position, self._size)
        own = own._replace(key=self._key_after(position.key, own.item - position.item))
        records, keys, key = self._read(own, self._size)
        tops = self._transform.apply(records, own, spare, lambda index: self._database.record_name(keys()[index]))
        following = following._replace(key=self._key_after(key, following.item - own.item - self._size))
        return Batch(tops[: self._tops], lambda: list(map(key_text, keys())), following)

    def _key_after(self, key: bytes, skipped: int) -> bytes:
        if not self._keys:
            for done in range(0, skipped, _SKIP_STEP):
                key = self._keys_in_order(key, min(_SKIP_STEP, skipped - done) + 1)[-1]
        return key

    def _read(self, position: Position, count: int) -> tuple[list[Record], Callable[[], list[bytes]], bytes]:
        if self._keys:
            keys = [self._keys[index] for index in self._order.take(position.seed, position.item, count)]
            return self._database.get(keys), keys.copy, b""
        records, following = self._read_in_order(position.key, count)
        return records, partial(self._keys_in_order, position.key, count), following

    def _read_in_order(self, start: bytes, count: int) -> tuple[list[Record], bytes]:
        records, following = self._database.read(start, count)
        while len(records) < count:
            more, following = self._database.read(b"", count - len(records))
            records += more
        return records, following or b""

    def _keys_in_order(self, start: bytes, count: int) -> list[bytes]:
        keys = self._database.keys(start, count)
        while len(keys) < count:
            keys += self._database.keys(b"", count - len(keys))
        return keys

    def close(self) -> None:
        self._database.close()
