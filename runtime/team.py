"""The processes, or ranks, that train one net together. All that they say to each other is built on one sum."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demitasse.runtime import machine
from demitasse.runtime.gpu import gpu_count
from demitasse.runtime.memory import Memory
from demitasse.runtime.native import Array
from demitasse.support.errors import Error


class Bucket(NamedTuple):
    """Memories that travel together. On the host they lie in one block."""

    memories: Sequence[Memory]
    block: Array


class Team:
    """A team of one, and the base of larger ones. Every rank must make the same calls in the same order."""

    needs_advancing = False  # whether sums that are under way move only during calls

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size
        self.is_connected = False  # until it is, each rank hears only itself
        self.local_rank = 0  # among those on this machine
        self._core_sharers = 1
        self._has_failed = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    # What each kind of team provides

    def add_up(self, array: NDArray[Any]) -> None:
        """Replace contiguous float32 or int32 values with their sums over the ranks."""

    def carrier(self, gpu: int | None) -> "Team":
        """The same ranks, on the link that suits memories on this GPU, or on the host."""
        return self

    def stage(self, bucket: Bucket) -> None:
        """Have the bucket's values where sums are made. Not while a program runs."""

    def start_sum(self, bucket: Bucket) -> None:
        """Of a staged bucket, as the steps started so far leave it."""

    def advance_sums(self) -> None:
        pass

    def finish_sums(self) -> None:
        pass

    # Agreeing

    def means(self, *values: float) -> Sequence[float]:
        if self.size == 1:
            return values
        self.add_up(totals := np.array(values, np.float32))
        return [total / self.size for total in totals.tolist()]

    def anyone(self, flag: bool) -> bool:
        return flag if self.size == 1 else self.means(flag)[0] > 0

    def copy_from_leader(self, array: Array) -> None:
        words = array.reshape(-1).view(np.int32)  # whose sum with zeros keeps every bit
        if not self.leads:
            words[...] = 0
        self.add_up(words)

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value. None returns until all have called."""
        if not self.is_connected:
            return [value]
        message, lengths = pickle.dumps(value), np.zeros(self.size, np.int32)
        lengths[self.rank] = -(-len(message) // 4)
        self.add_up(lengths)
        words = np.zeros(lengths.sum(), np.int32)
        slots = np.split(words, np.cumsum(lengths)[:-1])
        slots[self.rank].view(np.uint8)[: len(message)] = np.frombuffer(message, np.uint8)
        self.add_up(words)
        return [pickle.loads(slot.tobytes()) for slot in slots]

    def lead[T](self, function: Callable[[], T]) -> T | None:
        """Only the leader calls the function. Every rank gets its result, or its refusal."""
        result = refusal = None
        try:
            result = function() if self.leads else None
        except Error as error:
            if not self.is_connected:
                raise
            refusal = str(error)
        result, refusal = self.gather((result, refusal))[0]
        if refusal is not None:
            raise Error(refusal)
        return result

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """For a whole command: if this rank fails, the others must not outlive it."""
        try:
            yield
        except BaseException as error:
            self._has_failed = True
            if isinstance(error, Error) and not self.leads:
                raise Error(f"rank {self.rank}: {error}") from None
            raise

    # Sharing a machine

    def _meet_neighbours(self, host: str) -> None:
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        places = self.gather((host, cores))
        self.local_rank = sum(there == host for there, _ in places[: self.rank])
        self._core_sharers = sum(there == host and not cores.isdisjoint(theirs) for there, theirs in places)

    def threads(self, asked: int | None) -> int | None:
        """By default, the ranks that may run on the same cores split them."""
        if asked is None and self._core_sharers > 1 and not os.environ.get("OMP_NUM_THREADS"):
            return max(1, machine.usable_cores() // self._core_sharers)
        return asked

    def device(self, asked: str | None) -> str | None:
        """For "cuda" with no number, the ranks on a machine take its GPUs in turn."""
        return f"cuda:{self.local_rank % gpu_count()}" if asked == "cuda" and self.local_rank else asked
