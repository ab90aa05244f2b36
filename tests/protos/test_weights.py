"""Files are spelt out byte by byte here, so that the field numbers are checked too."""

import gzip
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from demitasse.protos.matching import Slots, match_all_weights, match_weights
from demitasse.protos.schema import message_class
from demitasse.protos.weights import read_blob, read_weights, write_hdf5_weights, write_weights
from helpers import caffemodel, refused, write

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
WANTED = [Slots("fc", ("w",), ((2, 3),))]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def current(blob, name=b"fc"):
    return field(100, field(1, name) + field(7, blob))


SHAPE, FLOATS = field(7, field(1, bytes([2, 3]))), field(5, VALUES.astype("<f4").tobytes())
LEGACY = field(1, 1) + field(2, 1) + field(3, 2) + field(4, 3) + FLOATS
FILES = {
    "current": current(SHAPE + FLOATS),
    "unpacked": current(SHAPE + b"".join(b"\x2d" + value.tobytes() for value in VALUES.astype("<f4").flat)),
    "double": current(SHAPE + field(8, VALUES.astype("<f8").tobytes())),
    "half": current(SHAPE + field(10, 2) + field(12, VALUES.astype("<f2").tobytes())),
    "raw float": current(SHAPE + field(10, 1) + field(12, VALUES.astype("<f4").tobytes())),
    "V1": field(2, field(4, b"fc") + field(6, LEGACY)),
    "V0": field(2, field(1, field(1, b"fc") + field(50, LEGACY))),
    "a fork's fields": field(100, field(1, b"fc") + field(147, b"\xff\xff") + field(7, SHAPE + FLOATS)),
    "other layers": current(SHAPE + FLOATS, b"caf\xe9") + current(SHAPE + FLOATS),
}


def load(contents, wanted=WANTED):
    return match_all_weights(wanted, read_weights(write("net.caffemodel", contents)), "net.caffemodel", {})


@pytest.mark.parametrize("form", FILES)
def test_binary_forms(folder, form):
    assert_array_equal(load(FILES[form])["w"], VALUES, strict=True)


def test_hdf5_with_slashes_in_a_name(folder):
    h5py = pytest.importorskip("h5py")
    with h5py.File("net.h5", "w") as file:
        file["data/block/fc/0"] = VALUES.astype(np.float64)
    data = (folder / "net.h5").read_bytes()
    assert_array_equal(load(data, [Slots("block/fc", ("w",), ((2, 3),))])["w"], VALUES, strict=True)
    with refused("net.caffemodel", "cut short"):
        load(data[: len(data) // 2])


def test_a_single_blob(folder):
    assert_array_equal(read_blob(write("mean.binaryproto", LEGACY)), VALUES[None, None], strict=True)


@pytest.mark.parametrize(
    ("contents", "part"),
    [
        (b"", "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (gzip.compress(FILES["current"], mtime=0), "gzip"),
        (field(1, b"only a name"), "holds no layers"),
        (current(SHAPE + field(5, bytes(20))), 'layer "fc": a blob of shape 2x3 holds 5 values'),
        (current(SHAPE + field(10, 3) + field(12, bytes(24))), "raw_data_type 3"),
        (caffemodel({"fc": [VALUES.T]}), 'layer "fc": blob 0 is 3x2 in the file but 2x3 in the net'),
        (caffemodel({"fc": [VALUES[None, None]]}), "1x1x2x3 in the file"),
        (caffemodel({"fc": [VALUES, VALUES]}), "the file has 2 blobs but the net needs 1"),
        (caffemodel({"fc1": [VALUES]}), 'no weights for layer "fc"; did you mean "fc1"?'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(folder, contents, part):
    with refused("net.caffemodel: ", part):
        load(contents)


def test_every_truncation_is_refused(folder):
    whole = FILES["other layers"]
    for length in range(len(whole)):
        with refused("net.caffemodel: "):
            load(whole[:length])


@pytest.mark.needs("h5py")
def test_hdf5_keeps_names_that_are_no_paths(folder):
    names = ["", ".", "/a/b", "a//b/", "a/b", "../x", "a\0b", "a/0", "a", "a/0/b", "layer name 0"]
    write_hdf5_weights("net.h5", {name: [np.float32([number])] for number, name in enumerate(names)})
    found = {name: blobs[0].values.item() for name, blobs in read_weights("net.h5") if blobs}
    assert found == {name: number for number, name in enumerate(names)}


def test_layers_of_one_name_match_in_order(folder):
    data = caffemodel({"fc": [VALUES]}) + caffemodel({"fc": [-VALUES]})
    found = load(data, [*WANTED, Slots("fc", ("second",), ((2, 3),))])
    assert_array_equal([found["w"], found["second"]], [VALUES, -VALUES])


def test_a_missing_layer_can_be_passed_over(folder):
    stored = read_weights(write("net.caffemodel", FILES["current"]))
    assert list(match_weights([Slots("new", ("n",), ((1,),)), *WANTED], stored, "")) == ["w"]


def test_written_files(folder):
    definition = message_class("caffe.LayerParameter")(name="fc")
    write_weights("net.caffemodel", "net", [(definition, [np.asfortranarray(VALUES)])])
    assert (folder / "net.caffemodel").read_bytes() == field(1, b"net") + current(FLOATS + SHAPE)


def test_written_hdf5(folder):
    h5py = pytest.importorskip("h5py")
    write_hdf5_weights("net.h5", {"block/fc": [VALUES]})
    with h5py.File("net.h5") as file:
        assert_array_equal(file["data/block/fc/0"], VALUES)


def test_hdf5_weights_come_through_a_pipe(folder):
    pytest.importorskip("h5py")
    write_hdf5_weights("weights.h5", {"fc": [np.arange(6, dtype=np.float32)]})
    with subprocess.Popen(["cat", "weights.h5"], stdout=subprocess.PIPE) as cat:
        [(name, blobs)] = read_weights(f"/dev/fd/{cat.stdout.fileno()}")
    assert (name, blobs[0].values.tolist()) == ("fc", [0, 1, 2, 3, 4, 5])
