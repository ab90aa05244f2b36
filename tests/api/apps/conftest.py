from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import demitasse
from demitasse.apps import downloads, reference
from demitasse.commands.main import main
from helpers import caffemodel, fully_connected, inputs, layer, pool, write


@pytest.fixture(autouse=True)
def only_local_mirrors(monkeypatch):
    """No test may reach BVLC's server."""
    urlopen = downloads.urlopen

    def local(url, **options):
        assert urlsplit(url).hostname in ("127.0.0.1", None), url
        return urlopen(url, **options)

    monkeypatch.setattr(downloads, "urlopen", local)


def _pretrained(name):
    try:
        return reference.open_model(name)
    except demitasse.Error as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(f"offline: {name} cannot be downloaded")


@pytest.fixture(scope="session")
def resnet18():
    return _pretrained("timm/resnet18.a1_in1k")


@pytest.fixture(scope="session")
def resnet50():
    return _pretrained("microsoft/resnet-50")


@pytest.fixture(scope="session")
def photos():
    """Real ones, which come with scikit-image."""
    from skimage import data

    return {"cat": Image.fromarray(data.chelsea()), "espresso": Image.fromarray(data.coffee())}


@pytest.fixture
def colours(folder):
    """A model's folder. Blob "mean" is the mean of each channel, and the strongest channel wins."""
    (folder / "colours").mkdir()
    mean = pool("data", "mean", "pool: AVE global_pooling: true")
    text = inputs(data=(1, 3, 8, 8)) + mean + fully_connected("mean", "score", 3) + layer("Softmax", "score", "prob")
    write("colours/deploy.prototxt", text)
    write("colours/weights.caffemodel", caffemodel({"score": [np.eye(3) / 50, np.zeros(3)]}))
    write("colours/labels.txt", "blue\ngreen\nred\n")
    write("colours/model.json", "{}")
    return reference.open_model(folder / "colours")


@pytest.fixture
def paint(folder):
    def paint(path, colour, size=(12, 10)):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour).save(path)

    return paint


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(folder, capsys):
    """Run a command line, which must end with this status."""

    def run(line, *more, status=0):
        outcome = Outcome(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
