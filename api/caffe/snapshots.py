"""Writing a solver's snapshots, and going on from one."""

import glob
import os
import re
import tempfile
from collections.abc import Sequence

import numpy as np

from demitasse.caffe import resume
from demitasse.caffe.net import Net
from demitasse.compiler.solver_settings import snapshot_prefix
from demitasse.compiler.solvers import SOLVER_TYPES
from demitasse.compiler.training import history_name
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.snapshots import SolverState, read_solver_state, writing_solver_state
from demitasse.protos.weights import StoredBlob
from demitasse.runtime.log import log
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, is_input
from demitasse.support.packages import format_library
from demitasse.support.sizes import shape_text


class Snapshots:
    """Where methods take `nets`, the training net comes first, and then the test nets."""

    def __init__(self, settings: Message, path: str) -> None:
        self._settings, self._prefix = settings, snapshot_prefix(settings, path)
        if self._is_hdf5:
            format_library("h5py")  # missed now, and not after hours of training

    @property
    def _is_hdf5(self) -> bool:
        return enum_name(self._settings, "snapshot_format") == "HDF5"

    def check_prefix(self) -> None:
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(self._prefix) or ".").close()
        except OSError as error:
            raise Error(
                f"cannot write snapshots to {self._prefix}_iter_*: {error.strerror}; "
                "create that folder, or change snapshot_prefix"
            ) from None

    def inputs(self) -> dict[int, str]:
        """The files that the command has read and a snapshot would replace, by its iteration."""
        ending = re.compile(r"_iter_(\d+)\.(caffemodel|solverstate)" + r"\.h5" * self._is_hdf5 + "$")
        paths = filter(is_input, glob.glob(f"{glob.escape(self._prefix)}_iter_*"))
        return {int(found[1]): path for path in paths if (found := ending.search(path))}

    def history(self, net: Net) -> dict[str, tuple[int, ...]]:
        """Each array's name and shape, in Caffe's order."""
        parameters, count = net._store.table.by_key, SOLVER_TYPES[self._settings.type].histories
        return {
            history_name(key, index): parameter.shape for index in range(count) for key, parameter in parameters.items()
        }

    def write(self, nets: Sequence[Net], iteration: int, current_step: int) -> None:
        net, arrays = nets[0], nets[0]._store.arrays
        for key in net._store.parameters:
            if not np.isfinite(arrays.memories[key].read()).all():
                raise Error(
                    f"parameter {quoted(key)} is no longer finite after {iteration} iterations, "
                    "so no snapshot is written; try a lower base_lr"
                )
        form, suffix, save = ("HDF5", ".h5", net.save_hdf5) if self._is_hdf5 else ("binary proto", "", net.save)
        model, state = (f"{self._prefix}_iter_{iteration}.{kind}{suffix}" for kind in ("caffemodel", "solverstate"))
        history = [StoredBlob(arrays.sized(name, shape).read()) for name, shape in self.history(net).items()]
        positions = resume.capture([each._store for each in nets])
        log.info(f"Snapshotting to {form} file {model}")
        with writing_solver_state(state, SolverState(iteration, model, current_step, history, positions)):
            save(model, self._settings.snapshot_diff)
        log.info(f"Snapshotting solver state to {form} file {state}")  # tools take this line to mean that both exist

    def read(self, nets: Sequence[Net], path: StrPath) -> tuple[int, int]:
        """Put the nets as they were. Returns the iteration, and the step of the learning rate."""
        net, state, wanted = nets[0], read_solver_state(path), self.history(nets[0])
        if len(state.history) != len(wanted):
            raise Error(
                f"{path}: it has {len(state.history)} history blobs "
                f"but {self._settings.type} on this net has {len(wanted)}"
            )
        history = {}
        for blob, (name, shape) in zip(state.history, wanted.items(), strict=True):
            if not blob.fits(shape):
                raise Error(
                    f"{path}: {name} is {shape_text(blob.values.shape)} in the file but {shape_text(shape)} in the net"
                )
            history[name] = blob.values.reshape(shape)
        found = {}
        if state.learned_net:
            # A snapshot that has been moved names its weights where they were.
            beside = os.path.join(os.path.dirname(path), os.path.basename(state.learned_net))
            found = net._read(beside if os.path.exists(beside) else state.learned_net)
        if state.resume:
            resume.resume([each._store for each in nets], state.resume, str(path))
        net._engine.forget()
        net._load(found)
        net._store.arrays.update(history)
        return state.iteration, state.current_step
