from pathlib import Path

import numpy as np
import pytest

from demitasse import Error

h5py = pytest.importorskip("h5py")

SETTINGS = 'hdf5_data_param { source: "list" batch_size: 4 %s }'


def write(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


@pytest.fixture
def files():
    for path, rows in {"a.h5": range(3), "b.h5": range(0), "c é.h5": range(3, 10)}.items():
        write(path, data=np.outer(rows, [1.0, -1.0]), label=np.array(rows, ">i2"))
    Path("list").write_bytes("\ufeffa.h5 b.h5\r\n\r\nc é.h5\r\n".encode())


def test_files_follow_each_other(files, source):
    table = source("HDF5Data", SETTINGS % "")
    for batch in range(8):
        data, labels = table.next()
        assert labels.tolist() == (-data[:, 1]).tolist() == [(4 * batch + item) % 10 for item in range(4)]
    assert table.keys() == ["c é.h5 row 5", "c é.h5 row 6", "a.h5 row 0", "a.h5 row 1"]


def test_shuffling_reorders_files_and_their_rows(files, source):
    table = source("HDF5Data", SETTINGS % "shuffle: true")
    epochs = np.array([np.column_stack(table.next()) for _ in range(50)]).reshape(20, 10, 3)
    assert np.array_equal(epochs[..., 0], epochs[..., 2])
    assert (np.sort(epochs[..., 0]) == np.arange(10)).all()
    assert {tuple(np.flatnonzero(epoch < 3)) for epoch in epochs[..., 0]} == {(0, 1, 2), (7, 8, 9)}
    assert len(np.unique(epochs, axis=0)) == 20


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"data": np.zeros((2, 2))}, 'no dataset for the top "label", only "data"'),
        ({"data": np.zeros((2, 2)), "label": [1]}, '"label" has 1 rows'),
        ({"data": np.zeros((1, 3)), "label": [1]}, 'the rows of "data" are 3, but 2 in a.h5'),
        ({"data": np.zeros((1, 2)), "label": [b"cat"]}, "not an array of numbers"),
    ],
)
def test_a_bad_file_is_refused_before_the_first_batch(datasets, message, files, source):
    write("b.h5", **datasets)
    with pytest.raises(Error, match=f"^the layer: b.h5: .*{message}"):
        source("HDF5Data", SETTINGS % "")


def test_other_refusals(files, source):
    with pytest.raises(Error, match="does not transform"):
        source("HDF5Data", SETTINGS % "" + "transform_param { scale: 2 }")
    with pytest.raises(Error, match=r"a\.h5: this is not UTF-8 text; expected a list of files"):
        source("HDF5Data", 'hdf5_data_param { source: "a.h5" batch_size: 1 }')
    Path("b.h5").write_text("text")
    with pytest.raises(Error, match=r"^the layer: b\.h5: "):
        source("HDF5Data", SETTINGS % "")
    Path("b.h5").unlink()
    with pytest.raises(Error, match=r"^the layer: b\.h5: cannot read it"):
        source("HDF5Data", SETTINGS % "")
