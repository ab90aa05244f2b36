"""Sending the host's arrays to a GPU, through pinned memory."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from demitasse.runtime.native import Array

_STAGED_FLOATS = 2**14  # the driver sends less than this along with the command itself
_CHUNK_FLOATS = 2**20  # in each of two pinned buffers: one is filled while the other is sent
_SENDERS = 4  # threads, as one fills pinned memory far more slowly than the GPU reads it


def _side_by_side(work: Callable[[int], None], count: int) -> None:
    """On plain threads, since a pool refuses work once the main thread has returned."""
    failures: list[Exception] = []

    def attempt(number: int) -> None:
        try:
            work(number)
        except Exception as error:
            failures.append(error)

    helpers = [threading.Thread(target=attempt, args=(number,)) for number in range(1, count)]
    for helper in helpers:
        helper.start()
    try:
        work(0)
    finally:
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]


class Uploader:
    def __init__(
        self,
        cuda: Any,
        selected: Callable[[], AbstractContextManager[None]],
        copy: Callable[[int, int, int, Any], None],
    ) -> None:
        """`cuda` is CuPy's. `selected` makes the GPU a thread's current one, and `copy` queues bytes on a stream."""
        self._cuda, self._selected, self._copy = cuda, selected, copy
        # Each sender's buffers, with the events after which they are free.
        self._pinned: list[list[tuple[Array, Any]]] = [[] for _ in range(_SENDERS)]
        self._pinning = threading.Lock()

    def write(self, address: int, array: Array, stream: Any) -> None:
        if array.size <= _STAGED_FLOATS:
            self._copy(address, array.ctypes.data, array.nbytes, stream)
            return
        flat, count = array.reshape(-1), min(max(array.size // _CHUNK_FLOATS, 1), _SENDERS)

        def send(sender: int) -> None:
            start, stop = (flat.size * edge // count for edge in (sender, sender + 1))
            with self._selected():
                self._send(self._pinned[sender], address + 4 * start, flat[start:stop], stream)

        with self._pinning:
            _side_by_side(send, count)

    def _send(self, buffers: list[tuple[Array, Any]], address: int, flat: Array, stream: Any) -> None:
        while len(buffers) < 2:
            memory = self._cuda.alloc_pinned_memory(4 * _CHUNK_FLOATS)
            buffers.append((np.frombuffer(memory, np.float32, _CHUNK_FLOATS), self._cuda.Event(disable_timing=True)))
        for start in range(0, flat.size, _CHUNK_FLOATS):
            buffers.reverse()
            (pinned, sent), chunk = buffers[0], flat[start : start + _CHUNK_FLOATS]
            sent.synchronize()
            pinned[: chunk.size] = chunk
            self._copy(address + 4 * start, pinned.ctypes.data, chunk.nbytes, stream)
            sent.record(stream)
