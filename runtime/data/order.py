"""The order in which records are visited."""

import numpy as np
from numpy.typing import NDArray


class Order:
    """Endless passes over `count` things: each in sequence, or each in a shuffled order of its own."""

    def __init__(self, count: int, shuffle: bool, stream: int = 0) -> None:
        self.count, self._shuffle, self._stream = count, shuffle, stream
        self._latest: tuple[tuple[int, int] | None, NDArray[np.intp]] = (None, np.arange(count))

    def epoch(self, seed: int, number: int) -> NDArray[np.intp]:
        made_for, order = self._latest
        if self._shuffle and made_for != (seed, number):
            order = np.random.default_rng([seed, self._stream, number]).permutation(self.count)
            self._latest = (seed, number), order
        return order

    def take(self, seed: int, first: int, count: int) -> list[int]:
        taken: list[int] = []
        while len(taken) < count:
            number, offset = divmod(first + len(taken), self.count)
            taken += self.epoch(seed, number)[offset : offset + count - len(taken)].tolist()
        return taken


def random_skip(limit: int, *seeds: int) -> int:
    """Where `rand_skip: limit` starts."""
    return int(np.random.default_rng([limit, *seeds]).integers(limit)) if limit else 0
