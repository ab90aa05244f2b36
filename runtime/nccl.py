"""A team with a GPU for each rank, joined by NCCL."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demitasse.runtime.gpu import Communicator, open_gpu
from demitasse.runtime.memory import Memory
from demitasse.runtime.team import Bucket, Team
from demitasse.support.errors import Error


class NcclTeam(Team):
    def connect(self, gpu: int, unique_id: object) -> Self:
        """Waits for the other ranks, which must have the same id."""
        self._gpu = open_gpu(gpu)
        self._link = Communicator(self._gpu, unique_id, self.rank, self.size)
        self._under_way: list[Memory] = []
        self.is_connected = True
        return self

    def add_up(self, array: NDArray[Any]) -> None:
        if not self.is_connected:
            raise Error(f"solver_count is {self.size}, so the solver needs caffe.NCCL(solver, uid) before it trains")
        block = self._gpu.allocate(array.size, "a message to the other GPUs")
        self._gpu.write(block.ptr, array.view(np.float32))
        self._link.start_sums([(block.ptr, array.size)], whole_numbers=array.dtype == np.int32)
        self._link.join()
        self._gpu.read(block.ptr, array)

    def stage(self, bucket: Bucket) -> None:
        for memory in bucket.memories:
            memory.on_gpu(self._gpu)

    def start_sum(self, bucket: Bucket) -> None:
        self._link.start_sums([(m.on_gpu(self._gpu, filled=False), math.prod(m.shape)) for m in bucket.memories])
        self._under_way += bucket.memories

    def finish_sums(self) -> None:
        self._link.join()
        while self._under_way:
            self._under_way.pop().changed_on_gpu()
