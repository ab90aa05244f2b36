"""The weights file of an exported library: a preamble, then arrays as the kernels read them. library.c checks it."""

import hashlib
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from demitasse.runtime.native import Array
from demitasse.runtime.plan import Plan
from demitasse.runtime.program import ALIGNMENT, aligned

MAGIC = b"DEMIWGTS"
_PREAMBLE = struct.Struct(f"<8sQQQ{ALIGNMENT - 32}x")  # magic, fingerprint, bytes of the file, checksum
_CHUNK = 2**20  # words summed at once


@dataclass(frozen=True)
class WeightsFile:
    fingerprint: int
    arrays: dict[int, Array]  # by the number of their buffer
    offsets: dict[int, int]
    size: int

    @classmethod
    def of(cls, plan: Plan, prepared: Mapping[str, Array], state: Mapping[str, Array]) -> "WeightsFile":
        """The fingerprint leaves out the values, so a library takes other weights exported for the same code."""
        sources = {"prepared": prepared, "state": state}
        arrays = {
            number: sources[buffer.kind][buffer.name]
            for number, buffer in enumerate(plan.main.buffers)
            if buffer.name in sources.get(buffer.kind, ())
        }
        offsets, size = {}, ALIGNMENT
        for number, array in arrays.items():
            offsets[number], size = size, aligned(size + array.nbytes)
        code = [(program.buffers, program.steps) for program in (plan.main, plan.prepare)]
        digest = hashlib.sha256(ascii((code, plan.sources, offsets, size)).encode()).digest()
        return cls(int.from_bytes(digest[:8]), arrays, offsets, size)

    def write(self, file: BinaryIO) -> None:
        file.write(_PREAMBLE.pack(MAGIC, self.fingerprint, self.size, self._checksum()))
        for array in self.arrays.values():
            file.write(array.reshape(-1).data)
            file.write(bytes(-array.nbytes % ALIGNMENT))

    def _checksum(self) -> int:
        """The sum of word[i] * (2i + 1) over the 32-bit words after the preamble, modulo 2**64."""
        total = 0
        for number, array in self.arrays.items():
            words, first = array.reshape(-1).view(np.uint32), (self.offsets[number] - ALIGNMENT) // 4
            for start in range(0, len(words), _CHUNK):
                chunk = words[start : start + _CHUNK].astype(np.uint64)
                lowest = 2 * (first + start) + 1
                total += int(chunk @ np.arange(lowest, lowest + 2 * len(chunk), 2, dtype=np.uint64))
        return total % 2**64
