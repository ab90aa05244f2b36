"""The part of `cupy.cuda.nccl` that demitasse uses. Ranks meet through files in the working directory.

A sum waits in its stream like any other work, so it sees whatever its buffer holds when something forces it.
"""

import ctypes
import itertools
import os
import threading
import time
from pathlib import Path

import numpy as np

from emulator import cupy

available = True
NCCL_SUM, NCCL_INT32, NCCL_FLOAT32 = 0, 2, 7
_LATEST = 0.5  # seconds after which a sum runs unforced, as another rank may be waiting for it
_PATIENCE = 60

_group = None


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return os.urandom(128)


def groupStart():
    global _group
    assert _group is None
    _group = []


def groupEnd():
    global _group
    for stream, work in _group:
        stream._add("sum", work)
        timer = threading.Timer(_LATEST, stream._run_to, [stream._queued])
        timer.daemon = True
        timer.start()
    _group = None


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert isinstance(commId, bytes) and len(commId) == 128 and 0 <= rank < ndev
        self._folder, self._rank, self._size = Path(f"nccl-{commId[:8].hex()}").resolve(), rank, ndev
        self._folder.mkdir(exist_ok=True)
        self._numbers, self._device = itertools.count(), cupy.Device.selected()
        if len(set(self._exchange(next(self._numbers), bytes([self._device])))) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: invalid usage")

    def _exchange(self, number, data):
        paths = [self._folder / f"{number}-{rank}" for rank in range(self._size)]
        (unfinished := self._folder / str(self._rank)).write_bytes(data)
        unfinished.rename(paths[self._rank])
        deadline = time.monotonic() + _PATIENCE
        while not all(path.exists() for path in paths):
            assert time.monotonic() < deadline, "a rank never took part"
            time.sleep(0.001)
        return [path.read_bytes() for path in paths]

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM and cupy.Device.selected() == self._device
        assert cupy._is_on_device(sendbuf, 4 * count) and cupy._is_on_device(recvbuf, 4 * count)
        number, kind = next(self._numbers), {NCCL_INT32: np.int32, NCCL_FLOAT32: np.float32}[datatype]

        def run():
            parts = self._exchange(number, ctypes.string_at(sendbuf, 4 * count))
            total = np.stack([np.frombuffer(part, kind) for part in parts]).sum(0, dtype=kind)
            ctypes.memmove(recvbuf, total.ctypes.data, 4 * count)

        _group.append((cupy._streams[stream], run))
