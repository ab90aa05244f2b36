"""Reading and writing .solverstate files, binary and HDF5."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from demitasse.protos import wire
from demitasse.protos.hdf5 import FAILURES, is_hdf5, reading_hdf5, writing_hdf5
from demitasse.protos.schema import message_class
from demitasse.protos.weights import Array, StoredBlob, decode, packed_blob, stored_blob
from demitasse.support.errors import Error
from demitasse.support.files import StrPath, read_peeked, reading, replacing


@dataclass(frozen=True)
class SolverState:
    iteration: int
    learned_net: str
    current_step: int
    history: Sequence[StoredBlob]
    resume: bytes = b""  # what demitasse needs to go on bit for bit; Caffe passes over it


@contextmanager
def writing_solver_state(path: str, state: SolverState) -> Iterator[None]:
    """The state is on the disk before the block, which writes its weights, and takes its name after it.

    So a state never appears without its weights, and a full disk replaces neither of an earlier pair.
    """
    with replacing(path, durable=False) as file:
        (_write_hdf5 if path.endswith(".h5") else _write_binary)(file, state)
        file.flush()
        os.fsync(file.fileno())
        yield


def _write_binary(file: BinaryIO, state: SolverState) -> None:
    make, learned_net = message_class("weights.SolverState"), os.fsencode(state.learned_net)
    head = make(iter=state.iteration, learned_net=learned_net, current_step=state.current_step, resume=state.resume)
    file.write(head.SerializeToString())
    for blob in state.history:
        file.writelines(wire.field("weights.SolverState", "history", packed_blob(blob.values)))


def _write_hdf5(file: BinaryIO, state: SolverState) -> None:
    learned_net = os.fsencode(state.learned_net)
    with writing_hdf5(file) as root:
        root["iter"], root["current_step"] = (np.array([n], np.int32) for n in (state.iteration, state.current_step))
        root["learned_net"] = np.array(learned_net, f"S{len(learned_net) + 1}")  # Caffe reads up to a zero
        root["resume"] = np.frombuffer(state.resume, np.uint8)
        root.create_group("history").update({str(i): blob.values for i, blob in enumerate(state.history)})


def read_solver_state(path: StrPath) -> SolverState:
    with reading(path) as file:
        if is_hdf5(file):
            return _read_hdf5(file, path)
        state = decode(read_peeked(file), "weights.SolverState", path)
    if not state.HasField("iter"):
        raise Error(f"{path}: this is not a .solverstate; to start from a .caffemodel, give it as the weights")
    history = [stored_blob(blob, str(path)) for blob in state.history]
    return SolverState(state.iter, os.fsdecode(state.learned_net), state.current_step, history, state.resume)


def _read_hdf5(file: BinaryIO, path: StrPath) -> SolverState:
    try:
        with reading_hdf5(file) as root:
            history: list[Array] = [np.asarray(root[f"history/{i}"], np.float32) for i in range(len(root["history"]))]
            return SolverState(
                np.asarray(root["iter"]).item(),
                os.fsdecode(root["learned_net"][()]) if "learned_net" in root else "",
                np.asarray(root["current_step"]).item(),
                [StoredBlob(array) for array in history],
                np.asarray(root["resume"]).tobytes() if "resume" in root else b"",
            )
    except FAILURES as error:
        raise Error(f"{path}: it is cut short, damaged or not an HDF5 .solverstate: {error}") from None
