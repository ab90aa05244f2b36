import os
import subprocess
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
from ranks import mpiexec

from demitasse.apps.features import extract
from demitasse.apps.streams import loading
from demitasse.caffe.proto import caffe_pb2
from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database
from helpers import assert_close, write

BGR = np.random.default_rng(0).integers(256, size=(70, 3, 1, 1))
NAMES = [f"all/é {index:02}.png" for index in range(len(BGR))]


@pytest.fixture
def pictures(colours, paint):
    for name, colour in zip(NAMES, BGR, strict=True):
        paint(name, tuple(colour.ravel()[::-1]))


def test_npy(command, pictures):
    command("features all --model colours -o out.npy")
    assert_close(np.load("out.npy"), BGR)
    assert Path("out.npy.txt").read_text("utf-8").splitlines() == NAMES


def test_hdf5_past_an_unreadable_file(command, pictures):
    h5py = pytest.importorskip("h5py")
    write(NAMES[3], "")
    assert NAMES[3] in command("features all --model colours --blobs mean,score -o out.h5", status=1).err
    kept = np.delete(np.arange(len(BGR)), 3)
    with h5py.File("out.h5") as file:
        assert file["position"][:].tolist() == kept.tolist()
        assert file["name"].asstr()[:].tolist() == [NAMES[index] for index in kept]
        assert_close(file["mean"][:], BGR[kept])
        assert_close(file["score"][:], BGR[kept, :, 0, 0] / 50)


@pytest.mark.needs("h5py")
@pytest.mark.parametrize("blob", ["label", "label/bn", "score/bn"])
def test_names_that_clash_in_hdf5(command, pictures, blob):
    net = Path("colours/deploy.prototxt")
    net.write_text(net.read_text().replace('"mean"', f'"{blob}"'))
    assert "cannot hold both" in command(f"features all --model colours --blobs {blob},score -o out.h5", status=1).err


def test_from_a_database_to_a_database(command, colours):
    with new_database("in", "lmdb") as database:
        for index, colour in enumerate(BGR[:6]):
            side = (8, 20)[index % 2]  # the net's size, and one to resize
            database.put(f"key{index}", encode_datum(np.tile(colour, (1, side, side)).astype(np.uint8), index + 10))
    command("features in --model colours -o out")
    with lmdb.open("out", readonly=True) as environment, environment.begin() as transaction:
        records = {key: caffe_pb2.Datum.FromString(value) for key, value in transaction.cursor()}
    assert list(records) == [b"%010d_key%d" % (index, index) for index in range(6)]
    assert [record.label for record in records.values()] == list(range(10, 16))
    assert_close(np.array([record.float_data for record in records.values()]), BGR[:6, :, 0, 0])
    assert "already exists" in command("features in --model colours -o out", status=1).err


def test_ranks_write_what_one_process_would(pictures):
    for name in NAMES[1:48:3]:  # all of the second rank's first batch
        write(name, "")
    words = "-m demitasse features all --model colours -o out.npy"
    job = subprocess.run([*mpiexec(3), sys.executable, *words.split()], capture_output=True, text=True, timeout=120)
    assert job.returncode and job.stderr.count("not a picture") == 16 and job.stdout.count("Wrote 54 rows") == 1
    assert_close(np.load("out.npy"), np.delete(BGR, np.s_[1:48:3], axis=0))
    assert Path("out.npy.txt").read_text("utf-8").splitlines() == [name for name in NAMES if name not in NAMES[1:48:3]]


def test_shards(command, pictures):
    command("features all --model colours -o out.npy --shard 2/3")
    assert_close(np.load("out.npy"), BGR[2::3])
    command("features all --model colours -o out.npy --shard 80/90")
    assert np.load("out.npy").shape == (0, 3, 1, 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("all -o out.npy --blobs meen", '"mean"'),
        ("all -o out.npy --blobs mean,score", "for each of"),
        ("all -o out.csv", "features are written to"),
        ("all -o out.npy --shard 3/3", "no shard 3"),
        ("all -o all", "also an input"),
        ("colours -o out.npy", "no picture"),
    ],
)
def test_refusals_leave_what_was_there(command, pictures, options, reason):
    write("out.npy", "earlier")
    assert reason in command(f"features --model colours {options}", status=1).err
    assert sorted(os.listdir()) == ["all", "colours", "out.npy"] and Path("out.npy").read_text() == "earlier"


def test_loading_stays_a_bounded_way_ahead():
    numbers = iter(range(1000))
    stream = loading(lambda number: -number, numbers, print, 5, 2)
    assert [next(stream) for _ in range(3)] == [(0, 0), (1, -1), (2, -2)]
    assert next(numbers) == 7


def test_real_features_tell_subjects_apart(folder, resnet18, photos):
    for name, photo in photos.items():
        photo.save(f"{name}.png")
        photo.rotate(15).convert("L").save(f"{name}_grey.jpg")
    (batch,) = extract(resnet18, ["."])
    likeness = np.corrcoef(batch.blobs["pool5"].reshape(4, 512)) - np.eye(4)
    assert likeness.argmax(axis=1).tolist() == [1, 0, 3, 2]
