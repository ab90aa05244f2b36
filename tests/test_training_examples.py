import gzip
import hashlib
import re
import runpy
import struct

import numpy as np
import pytest

from helpers import ROOT, python, write


def example(script, *arguments):
    done = python(ROOT / "examples" / script, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.needs("plyvel")
def test_logistic_regression_finds_the_true_weights(folder):
    true, learned = (
        np.float32(line.split()[1:]) for line in example("logistic/train.py", "--folder", "out").splitlines()
    )
    assert abs(learned - true).max() < 0.15


def test_the_lstm_learns_to_add():
    assert int(re.search(r"Right: (\d+) of 64", example("lstm/train.py"))[1]) >= 60


def test_the_shipped_weights_classify_the_pictures():
    rows = [line.split() for line in example("fashion/classify.py").splitlines()[-10:]]
    assert sum(row[1] == row[3] for row in rows) >= 9


@pytest.mark.parametrize("net", ["lenet", "compact"])
def test_fashion_training_on_made_up_pictures(folder, net):
    """Each class is a bright stripe of its own."""
    labels = np.arange(200, dtype=np.uint8) % 10
    images = np.random.default_rng(0).integers(50, size=(200, 28, 28), dtype=np.uint8)
    images[np.arange(200), :, 4 + 2 * labels] = 255
    for part in ("train", "t10k"):
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            write(f"{part}-{kind}-ubyte.gz", gzip.compress(header + array.tobytes()))
    out = example("fashion/train.py", net, "--data", ".", "--folder", "out", "--iterations", 60)
    assert float(re.search(r"Test accuracy: (\S+)", out)[1]) > 0.9
    assert (folder / "out" / f"{net}_iter_60.caffemodel").exists()


def test_a_download_is_kept_only_if_its_checksum_is_right(folder):
    download = runpy.run_path(str(ROOT / "examples/fashion/train.py"))["download"]
    download.__globals__.update(OFFICIAL=f"{folder.as_uri()}/", SHA256={"a.gz": hashlib.sha256(b"right").hexdigest()})
    write("a.gz", gzip.compress(b"wrong"))
    with pytest.raises(SystemExit, match="wrong checksum"):
        download("a.gz", folder / "kept.gz")
    assert not (folder / "kept.gz").exists()
    write("a.gz", gzip.compress(b"right"))
    download("a.gz", folder / "kept.gz")
    assert gzip.decompress((folder / "kept.gz").read_bytes()) == b"right"
