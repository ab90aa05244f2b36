"""A team of the ranks that an MPI launcher started.

No call blocks inside MPI. A waiting rank can thus answer signals, leave its core to others, and notice that the rank
it waits for has ended: each one, as it exits, tells the others how many sums it took part in.
"""

import atexit
import os
import sys
import time
from collections import deque
from importlib import import_module
from typing import Any

from numpy.typing import NDArray

from demitasse.runtime.gpu import new_nccl_id
from demitasse.runtime.nccl import NcclTeam
from demitasse.runtime.team import Bucket, Team
from demitasse.support.errors import Error

_EAGER_SECONDS = 0.05  # a wait that is longer is for a test, a snapshot or the compiler, so it may doze
_DOZE_SECONDS = 0.001
# MPI takes scratch memory for each sum under way. A few small ones reuse it: three times as fast as one of 150 MB.
_PIECE_FLOATS, _MOST_UNDER_WAY = 2**20, 4
_SMALL_BYTES = 4096  # more than this moves only while the ranks keep asking
_GRACE_SECONDS = 2  # for the other ranks to fail as this one did, and say so themselves
_OUTPUT_SECONDS = 0.2  # for the launcher to pass on what was printed, which an abort would drop


def _start_mpi(size: int) -> Any:
    situation = f"this is one of {size} MPI ranks"
    try:
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"{situation}, which need mpi4py to work together: {error}; install demitasse's `mpi` extra, "
            "or set DEMITASSE_MPI=0 if each has a job of its own"
        ) from None
    if mpi.COMM_WORLD.size != size:
        raise Error(f"{situation}, but mpi4py finds {mpi.COMM_WORLD.size}; use the launcher of the MPI that it loads")
    return mpi


class MpiTeam(Team):
    needs_advancing = True

    def __init__(self, size: int) -> None:
        self._mpi = _start_mpi(size)
        self._ranks = self._mpi.COMM_WORLD.Dup()  # apart from a script's own messages
        super().__init__(self._ranks.rank, size)
        self.is_connected, self._process = True, os.getpid()
        self._sums_started = 0
        self._pieces: deque[NDArray[Any]] = deque()  # of buckets, waiting their turn
        self._under_way: deque[Any] = deque()
        self._ended: dict[int, int] = {}  # by rank, the sums that it started
        self._on_gpus: dict[int, Team] = {}
        atexit.register(self._leave)
        self._meet_neighbours(self._mpi.Get_processor_name())

    def _start(self, array: NDArray[Any]) -> Any:
        self._sums_started += 1
        return self._ranks.Iallreduce(self._mpi.IN_PLACE, array)

    def _wait(self, request: Any, may_doze: bool) -> None:
        began = time.monotonic()
        while not request.Test():
            if time.monotonic() - began < _EAGER_SECONDS:
                os.sched_yield()
                continue
            self._hear_farewells()
            for rank, sums in self._ended.items():
                if sums < self._sums_started:
                    print(f"demitasse: rank {rank} has ended, so rank {self.rank} cannot go on", file=sys.stderr)
                    self._abort()
            time.sleep(_DOZE_SECONDS * may_doze)

    def add_up(self, array: NDArray[Any]) -> None:
        self._wait(self._start(array), may_doze=array.nbytes <= _SMALL_BYTES)

    def carrier(self, gpu: int | None) -> Team:
        if gpu is None:
            return self
        if gpu not in self._on_gpus:
            self._on_gpus[gpu] = NcclTeam(self.rank, self.size).connect(gpu, self.lead(new_nccl_id))
        return self._on_gpus[gpu]

    def start_sum(self, bucket: Bucket) -> None:
        self._pieces += (bucket.block[at : at + _PIECE_FLOATS] for at in range(0, bucket.block.size, _PIECE_FLOATS))

    def stage(self, bucket: Bucket) -> None:
        for memory in bucket.memories:
            _ = memory.array

    def advance_sums(self) -> None:
        while True:
            while self._pieces and len(self._under_way) < _MOST_UNDER_WAY:
                self._under_way.append(self._start(self._pieces.popleft()))
            if not (self._under_way and self._under_way[0].Test()):
                return
            self._under_way.popleft()

    def finish_sums(self) -> None:
        while self._under_way:
            self._wait(self._under_way[0], may_doze=False)
            self.advance_sums()

    # Ending

    def _hear_farewells(self) -> None:
        while message := self._ranks.improbe():
            rank, sums = message.recv()
            self._ended[rank] = sums

    def _leave(self) -> None:
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        others = [rank for rank in range(self.size) if rank != self.rank]
        sent = [self._ranks.isend((self.rank, self._sums_started), rank) for rank in others]
        has_failed = self._has_failed or hasattr(sys, "last_value")  # an exception that nothing caught
        began = time.monotonic()
        while len(self._ended) < len(others) or not self._mpi.Request.Testall(sent):
            if has_failed and time.monotonic() - began > _GRACE_SECONDS:  # they may be waiting inside NCCL
                self._abort()
            time.sleep(_DOZE_SECONDS)
            self._hear_farewells()
        if self._under_way or set(self._ended.values()) != {self._sums_started}:  # MPI could not finish cleanly
            self._abort()

    def _abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_OUTPUT_SECONDS)
        self._mpi.COMM_WORLD.Abort(1)
