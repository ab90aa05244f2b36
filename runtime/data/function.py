"""Batches that a user's function makes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from demitasse.protos.schema import Message
from demitasse.runtime.data.source import Batch, Loader, Position, layer_stream
from demitasse.runtime.native import Array
from demitasse.support.errors import Error


@dataclass(frozen=True)
class Request:
    """Which batch is wanted. A source that depends on nothing else resumes exactly from a snapshot."""

    number: int  # how many came before
    random: np.random.Generator  # seeded for this layer and batch
    training: bool


class FunctionLoader(Loader):
    def __init__(self, make: Callable[[Request], Any], proto: Message, training: bool, seed: int) -> None:
        self._make, self._training, self._stream, self._tops = make, training, layer_stream(proto), len(proto.top)
        self.start = Position(seed)
        self._peeked = {self.start: self._arrays(self.start)}  # so that the function is asked for each batch once
        self.shapes = [top.shape for top in self._peeked[self.start]]

    def _arrays(self, position: Position) -> list[Array]:
        random = np.random.default_rng([position.seed, self._stream, position.item])
        made = self._make(Request(position.item, random, self._training))
        arrays = made if isinstance(made, tuple | list) else [made]
        if len(arrays) < self._tops:
            raise Error(f"it has {self._tops} tops but makes {len(arrays)}")
        return [np.array(array, np.float32, order="C") for array in arrays[: self._tops]]

    def load(self, position: Position, spare: list[Array]) -> Batch:
        own, following = self.shard.split(position, 1)
        tops = self._peeked.pop(own, None) or self._arrays(own)
        items = max(len(np.atleast_1d(top)) for top in tops)
        return Batch(tops, lambda: [f"{index} of batch {own.item}" for index in range(items)], following)
