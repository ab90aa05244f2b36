import mmap
import os
import runpy
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from demitasse import Error
from demitasse.runtime.data.hdf5_output import HDF5Sink
from helpers import ROOT

h5py = pytest.importorskip("h5py")
ROWS = np.arange(24_000, dtype=np.float32).reshape(8, -1)


@pytest.fixture
def sink(layer):
    def make(path="out.h5"):
        text = f'bottom: "x" bottom: "y" hdf5_output_param {{ file_name: "{path}" }}'
        return HDF5Sink(layer("HDF5Output", text, tops=[]), "the layer")

    return make


def rows_saved():
    with h5py.File("out.h5") as file:
        count = len(file["data"])
        assert np.array_equal(file["data"], ROWS[:count, :, None, None])
        assert np.array_equal(file["label"], ROWS[:count, :1, None, None])
    return count


@pytest.mark.parametrize("has_links", [True, False])
def test_each_batch_is_in_the_file_at_once(sink, monkeypatch, has_links):
    monkeypatch.setattr(shutil, "copyfile", copy := Mock(wraps=shutil.copyfile))
    if not has_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    Path("out.h5").write_text("older")
    Path("out.h5").chmod(0o640)
    output, blob = sink(), np.empty_like(ROWS[:2])
    assert Path("out.h5").read_text() == "older"
    for start in range(0, 8, 2):
        blob[...] = ROWS[start : start + 2]
        output.write([blob, blob[:, 0]])
        assert (rows_saved(), os.stat("out.h5").st_mode & 0o777) == (start + 2, 0o640)
    assert copy.call_count == (1 if has_links else 3)
    del output
    assert os.listdir() == ["out.h5"]


def test_two_layers_can_share_a_file(sink):
    first, second = sink(), sink()
    first.write([ROWS, ROWS[:, 0]])
    for output, row in zip([second, first, first, second, second, first, first, second], ROWS[:, None], strict=True):
        output.write([row, row[:, 0]])
    assert rows_saved() == 8


def test_a_fault_at_any_write_loses_no_earlier_batch(sink):
    def save():
        output = sink()
        for row in ROWS[:4, None]:
            try:
                output.write([row, row[:, 0]])
            except Error:
                output.write([row, row[:, 0]])  # a sink goes on after a failure
            written[0] += 1
        return 0

    def reset():
        written[0] = 0
        Path("out.h5").unlink(missing_ok=True)

    faults = runpy.run_path(str(ROOT / "scripts/check_writes.py"))["faults"]
    written, statuses = mmap.mmap(-1, 1), set()  # which the children share
    for fault, status in faults(save, [45_000], reset):
        saved = rows_saved() if os.path.exists("out.h5") else 0
        assert saved - written[0] in ((0, 1) if status < 0 else (0,)), fault
        statuses.add(status)
    assert statuses >= {0, -signal.SIGKILL, -signal.SIGXFSZ}


def test_refusals(sink):
    (output := sink()).write([ROWS[:, :3], ROWS[:, 0]])
    with pytest.raises(Error, match="rows of 2x1x1 and 1x1x1 cannot follow rows of 3x1x1"):
        output.write([ROWS[:, :2], ROWS[:, 0]])
    with pytest.raises(Error, match=r"^the layer: absent/out\.h5: cannot write it"):
        sink("absent/out.h5")
