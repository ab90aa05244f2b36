import sys

import pytest

import demitasse
from demitasse.runtime.data.databases import new_database
from helpers import fully_connected, inputs, refused, write


def test_a_missing_leveldb_library_is_named_and_leaves_nothing(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with refused("LevelDB needs", "pip install plyvel"), new_database("db", "leveldb"):
        pass
    assert not list(folder.iterdir())


def test_a_missing_hdf5_library_is_reported_before_training(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    write("net.prototxt", inputs(x=(1, 2)) + fully_connected("x", "y", 1))
    write("solver.prototxt", 'net: "net.prototxt" lr_policy: "fixed" snapshot: 100 snapshot_format: HDF5')
    with refused("HDF5 needs", "pip install h5py"):
        demitasse.Solver("solver.prototxt")


@pytest.mark.parametrize("package", [demitasse, demitasse.caffe])
def test_every_listed_name_is_found_and_no_other(package):
    assert all(hasattr(package, name) for name in dir(package))
    assert not hasattr(package, "missing")
