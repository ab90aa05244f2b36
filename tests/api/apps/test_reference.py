import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from demitasse.apps import downloads, reference
from demitasse.compiler.definition import define
from demitasse.protos.text import read_net, read_solver
from helpers import assert_close, refused, write

ORIGINAL = dict(np.load(Path(__file__).with_name("original_logits.npz")))  # by record_logits.py


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_imported_logits_match_the_originals(request, photos, name):
    model = request.getfixturevalue(name)
    net, steps = model.compile(["fc1000"]), model.preprocessing
    crops = [steps.planes(photo)[:, 50:274, 120:344] for photo in photos.values()]
    logits, expected = net(steps.normalized(crops))["fc1000"], ORIGINAL[f"{model.net.name} crops"]
    print(f"{model.net.name}: logits of up to {abs(expected).max():.1f} differ by {abs(logits - expected).max():.1e}")
    assert_close(logits, expected, 2e-5)

    # From the whole photo, a resized pixel may round the other way, and timm crops half a pixel further on.
    logits = net(steps.normalized([steps.centre(steps.resized(photo)) for photo in photos.values()]))["fc1000"]
    expected = ORIGINAL[f"{model.net.name} photos"]
    print(f"{model.net.name}: with our preprocessing, by {abs(logits - expected).max():.1e}")
    assert np.corrcoef(logits.ravel(), expected.ravel())[0, 1] > 0.99
    assert logits.argmax(axis=1).tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize("name", reference.REFERENCES)
def test_definitions_and_recipes(command, name):
    command(f"models get {name} --no-weights -o model")
    deploy, solver = define(read_net("model/deploy.prototxt")), read_solver("model/solver.prototxt")
    training = {layer.proto.name: layer.proto for layer in define(read_net("model/train_val.prototxt"), "TRAIN").layers}
    learned = {layer.proto.name for layer in deploy.layers if layer.proto.type in ("Convolution", "InnerProduct")}
    assert learned - training.keys() == ({"fc-rcnn"} if "rcnn" in name else set())
    assert training["data"].type == ("WindowData" if "rcnn" in name else "Data")
    assert training["data"].transform_param.crop_size == deploy.inputs["data"][-1]
    assert solver.net == "train_val.prototxt" and not Path("model/weights.caffemodel").exists()


@pytest.fixture
def mirror(colours, folder, monkeypatch):
    """The address of a local server of "bvlc_googlenet", whose weights are a few bytes. The cache is empty."""
    (folder / "served").mkdir()
    served = write(folder / "served/bvlc_googlenet.caffemodel", contents := b"weights" * 300_000)
    entry = replace(reference.REFERENCES["bvlc_googlenet"], checksum=hashlib.sha1(contents).hexdigest())
    monkeypatch.setitem(reference.REFERENCES, "bvlc_googlenet", entry)
    monkeypatch.setenv("DEMITASSE_CACHE", str(folder / "cache"))
    write("names.txt", "".join(f"thing {index}\r\n" for index in range(1000)))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_cached(command, mirror):
    assert "cached" not in command("models list").out
    cached = Path(command(f"models get bvlc_googlenet --labels names.txt --mirror {mirror}/").out.strip())
    served = Path("served/bvlc_googlenet.caffemodel")
    assert (cached / "weights.caffemodel").read_bytes() == served.read_bytes()
    served.unlink()
    assert reference.open_model("bvlc_googlenet").labels[999] == "thing 999"
    assert [line.split()[0] for line in command("models").out.splitlines() if "cached" in line] == ["bvlc_googlenet"]


def test_a_download_shows_progress(mirror):
    heard = []
    reference.get("bvlc_googlenet", mirror, "names.txt", lambda *report: heard.append(report))
    assert len(heard) > 1 and heard == sorted(heard) and heard[-1] == (2_100_000, 2_100_000)


def test_a_failed_download_leaves_nothing(command, mirror):
    get = f"models get bvlc_googlenet --labels names.txt --mirror {mirror}"
    served = write(Path("served/bvlc_googlenet.caffemodel"), b"cut short")
    assert "the 9 bytes that came have SHA-1" in command(get, status=1).err
    served.unlink()
    assert "404" in command(get, status=1).err
    assert not list(Path("cache/models").iterdir())


def test_an_interrupted_download_leaves_nothing(mirror):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reference.get("bvlc_googlenet", mirror, "names.txt", interrupt)
    assert not list(Path("cache/models").iterdir())


def test_a_file_from_the_hub_is_checked(folder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: write("file", "other"))
    with refused("SHA-256", "delete it"):
        downloads.from_hub("some/model", "main", "file", "0" * 64)


def test_refusals(command, colours):
    assert "bvlc_alexnet" in command("models get bvlc_alexnt", status=1).err
    assert "name the model" in command("models get", status=1).err
    assert "already exists" in command("models get bvlc_alexnet --no-weights -o colours", status=1).err
    assert "3 lines" in command("models get bvlc_alexnet --no-weights -o new --labels colours/labels.txt", status=1).err
