import gzip
import io
import os
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

from demitasse.commands.main import main
from demitasse.protos.schema import message_class

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8)
PLANES = IMAGES[..., ::-1].transpose(0, 3, 1, 2)


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("im")
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"im/é {index}.png")
    Path("list").write_bytes("".join(f"é {index}.png {index}\r\n" for index in range(6)).encode("utf-8-sig"))


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr().err

    return command


def records(path="db"):
    with lmdb.open(path, readonly=True, lock=False) as database, database.begin() as transaction:
        return {key.decode(): message_class("caffe.Datum").FromString(value) for key, value in transaction.cursor()}


def idx(array, code=8):
    return bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def test_convert_imageset(run):
    os.remove("im/é 2.png")
    report = run("convert_imageset im/ list db")
    assert "Left out im/é 2.png" in report and "Processed 5 files." in report
    assert [(key, d.label, d.channels, d.height, d.width, d.data) for key, d in records().items()] == [
        (f"0000000{index}_é {index}.png", index, 3, 4, 5, PLANES[index].tobytes()) for index in (0, 1, 3, 4, 5)
    ]


def test_shuffled_grey_and_resized(run):
    run("convert_imageset -shuffle --gray=true -resize_height 2 --resize_width=3 -nocheck_size im/ list db")
    labels = [datum.label for datum in records().values()]
    assert sorted(labels) == list(range(6)) != labels
    assert list(records()) == [f"0000000{place}_é {label}.png" for place, label in enumerate(labels)]
    assert {(d.channels, d.height, d.width, len(d.data)) for d in records().values()} == {(1, 2, 3, 6)}


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("-encoded", None),
        ("-encode_type png", None),
        ("-encoded -gray", ("PNG", "L", (5, 4))),
        ("-encode_type jpg", ("JPEG", "RGB", (5, 4))),
        ("-encoded -resize_height 2 -resize_width 3", ("PNG", "RGB", (3, 2))),
    ],
)
def test_encoded(flags, wanted, run):
    run(f"convert_imageset {flags} im/ list db")
    datum = records()["00000001_é 1.png"]
    assert datum.encoded and datum.label == 1
    image = Image.open(io.BytesIO(datum.data))
    assert (image.format, image.mode, image.size) == wanted if wanted else datum.data == Path("im/é 1.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-check_size im/ list db", "im/é 4.png: it is 3x1x1, but the images before it are 3x4x5"),
        ("im list db", "none of its images can be read; should the root end with /?"),
        ("im/ absent db", "absent: cannot read it"),
        ("im/ list im", "im: it already exists"),
        ("im/ list list", "list: it already exists"),
        ("-resize_width 3 im/ list db", "both --resize_height and --resize_width"),
        ("-encode_type gif im/ list db", 'cannot be encoded as "gif"'),
    ],
)
def test_convert_imageset_refusals_leave_nothing(arguments, message, run):
    Image.new("RGB", (1, 1)).save("im/é 4.png")
    assert message in run(f"convert_imageset {arguments}", 1)
    assert sorted(os.listdir()) == ["im", "list"]


@pytest.mark.parametrize(
    ("backend", "flags"),
    [("lmdb", ""), ("lmdb", "-encoded"), pytest.param("leveldb", "", marks=pytest.mark.needs("plyvel"))],
)
def test_compute_image_mean(backend, flags, run):
    run(f"convert_imageset -backend {backend} {flags} im/ list db")
    report = run(f"compute_image_mean -backend={backend} db mean")
    blob = message_class("caffe.BlobProto").FromString(Path("mean").read_bytes())
    assert (blob.num, blob.channels, blob.height, blob.width) == (1, 3, 4, 5)
    assert np.array_equal(blob.data, PLANES.mean(0).astype(np.float32).ravel())
    assert f"mean_value channel [2]: {PLANES[:, 2].mean():g}\n" in report


def test_compute_image_mean_refusals(run):
    Image.new("RGB", (1, 1)).save("im/é 4.png")
    run("convert_imageset im/ list db")
    assert 'db: record "00000004_é 4.png": it is 3x1x1' in run("compute_image_mean db mean", 1)
    assert "also an input" in run("compute_image_mean db db/data.mdb", 1)
    assert "no such database" in run("compute_image_mean absent", 1)
    assert len(records()) == 6 and not os.path.exists("mean")


@pytest.mark.parametrize("command", ["import_dataset mnist", "convert_mnist_data --backend=lmdb"])
def test_mnist(command, run):
    Path("images").write_bytes(gzip.compress(idx(PLANES[:, 0])))
    Path("labels").write_bytes(idx(np.arange(250, 256, dtype=np.uint8)))
    run(f"{command} images labels db")
    assert [(key, d.label, d.channels, d.height, d.width, d.data) for key, d in records().items()] == [
        (f"0000000{index}", 250 + index, 1, 4, 5, PLANES[index, 0].tobytes()) for index in range(6)
    ]


def test_idx_files_of_floats(run):
    Path("vectors").write_bytes(idx(np.array([[0.5, -1], [2, 3]], ">f4"), 13))
    Path("labels").write_bytes(idx(np.array([1000, -1], ">i4"), 12))
    run("import_dataset mnist vectors labels db")
    assert [(d.channels, list(d.float_data), d.label) for d in records().values()] == [
        (2, [0.5, -1], 1000),
        (2, [2, 3], -1),
    ]


def test_cifar(run):
    pixels = np.random.default_rng(0).bytes(3072)
    for label, name in enumerate(["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]):
        Path(f"{name}.bin").write_bytes(bytes([label]) + pixels)
    run("convert_cifar_data . im lmdb")
    assert [(key, d.label, d.channels, d.data) for key, d in records("im/cifar10_train_lmdb").items()] == [
        (f"0000{index}", index + 1, 3, pixels) for index in range(5)
    ]
    assert [datum.label for datum in records("im/cifar10_test_lmdb").values()] == [0]
    Path("train.bin").write_bytes((bytes([19, 99]) + pixels) * 2)
    run("import_dataset cifar100 train.bin db")
    assert [(datum.label, datum.data) for datum in records().values()] == [(99, pixels)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnist labels images", "name the images first"),
        ("mnist images few", "6 images, but few has 2 labels"),
        ("mnist cut labels", "cut: its header promises 6x4x5 values"),
        ("mnist cut.gz labels", "cut.gz: this gzip file is cut short"),
        ("mnist list labels", "list: this is not an idx file"),
        ("mnist images", "three paths"),
        ("cifar10 images", "images: it is cut short or not a .bin file of CIFAR-10"),
    ],
)
def test_import_refusals(arguments, message, run):
    images = idx(PLANES[:, 0])
    files = {"images": images, "cut": images[:-1], "cut.gz": gzip.compress(images)[:-9]}
    for name, contents in (files | {"labels": idx(np.zeros(6, "u1")), "few": idx(np.zeros(2, "u1"))}).items():
        Path(name).write_bytes(contents)
    assert message in run(f"import_dataset {arguments} db", 1)
    assert not os.path.exists("db")
