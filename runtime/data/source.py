"""What a data layer is to a net, and the part that all of them share: a place in a repeatable stream of batches."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from demitasse.protos.schema import Message
from demitasse.runtime.native import Array
from demitasse.support.errors import Error

Shape = tuple[int, ...]


class Shard(NamedTuple):
    """One of several readers, which take consecutive batches. Together they read as one with a batch that much larger.

    Their positions are that one reader's, and so the same for all of them and for any number.
    """

    rank: int = 0
    ranks: int = 1

    def split(self, position: "Position", size: int) -> tuple["Position", "Position"]:
        """Where this reader's `size` items start, and the position after those of all readers. Neither has a key."""
        seed, item, _ = position
        return Position(seed, item + self.rank * size), Position(seed, item + self.ranks * size)


class Source(Protocol):
    shapes: list[Shape]  # of the tops, for the first batch

    def next(self) -> list[Array]:
        """One writable, contiguous array for each top, valid until the next call. Shapes may vary between batches."""

    def keys(self) -> list[str]:
        """The record that each item of the last batch came from."""

    def position(self) -> Any:
        """JSON data from which `restore` continues the same batches, whatever seed its source was opened with."""

    def restore(self, position: Any) -> None: ...

    def take_shard(self, shard: Shard) -> None:
        """Before the first batch."""

    def close(self) -> None: ...


class Position(NamedTuple):
    seed: int
    item: int = 0  # how many came before
    key: bytes = b""  # of the next record, for a database that is read in order


class Batch(NamedTuple):
    tops: list[Array]
    keys: Callable[[], list[str]]
    following: Position


class Loader:
    """Makes the batch at a position, from nothing but that position and its files."""

    shapes: list[Shape]
    start: Position
    shard = Shard()

    def load(self, position: Position, spare: list[Array]) -> Batch:
        """`spare` is the tops of an earlier batch, free to be overwritten, or empty."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class LoadedSource:
    """Runs a loader when a batch is asked for."""

    def __init__(self, loader: Loader, place: str) -> None:
        self.shapes = loader.shapes
        self._loader, self._place = loader, place
        self._last = Batch([], list, loader.start)
        self._closed = False

    def next(self) -> list[Array]:
        try:
            if self._closed:
                raise Error("it has been closed")
            self._last = self._fetch()
        except (Error, MemoryError) as error:
            raise Error(f"{self._place}: {str(error) or 'out of memory'}") from None
        return list(self._last.tops)

    def _fetch(self) -> Batch:
        return self._loader.load(self._last.following, self._last.tops)

    def keys(self) -> list[str]:
        with naming(self._place):
            return self._last.keys()

    def position(self) -> Any:
        seed, item, key = self._last.following
        return {"seed": seed, "item": item, "key": key.hex()}

    def restore(self, position: Any) -> None:
        match position:
            case {"seed": int(seed), "item": int(item), "key": str(key)} if 0 <= seed < 2**64 and 0 <= item < 2**63:
                with naming(self._place, ValueError):
                    self._last = Batch(self._last.tops, list, Position(seed, item, bytes.fromhex(key)))
            case _:
                raise Error(f"{self._place}: {position!r} is not a position in its data")

    def take_shard(self, shard: Shard) -> None:
        self._loader.shard = shard

    def close(self) -> None:
        self._closed = True
        self._loader.close()


@contextmanager
def naming(place: str, *others: type[Exception]) -> Iterator[None]:
    """Start each refusal with `place`. Exceptions of the other kinds become refusals too."""
    kinds: tuple[type[Exception], ...] = (Error, *others)
    try:
        yield
    except kinds as error:
        raise Error(f"{place}: {error}") from None


def layer_stream(proto: Message) -> int:
    """Mixed with the seed, so that the layers of a net make different random choices."""
    return zlib.crc32(repr([proto.name, *proto.top]).encode())


def required(settings: Message, field: str) -> Any:
    if not (value := getattr(settings, field)):
        raise Error(f"it needs a {field}" + (" of at least 1" if value == 0 else ""))
    return value
