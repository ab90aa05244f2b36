import re
from xml.etree import ElementTree

import pytest

from demitasse.commands.main import main
from helpers import SMALL_NET, inputs, layer, write


def test_edges_follow_in_place_layers_and_the_phase(folder):
    write("net.prototxt", SMALL_NET + layer("Dropout", "prob", "noisy", "include { phase: TRAIN }"))
    assert main(["draw_net", "net.prototxt", "net.dot", "--phase", "test", "-rankdir", "TB"]) == 0
    text = (folder / "net.dot").read_text()
    names = dict(re.findall(r'(\w+) \[label="(\w+)', text))
    edges = [(names[a], names[b]) for a, b in re.findall(r"(\w+) -> (\w+)", text)]
    assert {("conv", "relu"), ("relu", "pool"), ("score", "prob")} <= set(edges) and ("conv", "pool") not in edges
    assert "noisy" not in text and "rankdir=TB" in text and r"MAX Pooling\nkernel 2, stride 2" in text


@pytest.mark.needs("dot")
def test_names_stay_text(folder):
    write("net.prototxt", inputs(x=[1]) + layer("ReLU", name=r"a\"]; <b> &lt; \\N"))
    assert main(["draw_net", "net.prototxt", "net.svg"]) == 0
    assert r'a"]; <b> &lt; \N' in ElementTree.parse("net.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("words", "part"),
    [
        (["net.prototxt"], "also an input"),
        (["picture"], "must end in the format"),
        (["a.dot", "--rankdir", "up"], "rankdir is 'UP'"),
        (["a.png"], "needs Graphviz"),
    ],
)
def test_refusals(folder, capsys, monkeypatch, words, part):
    monkeypatch.setenv("PATH", str(folder))
    assert main(["draw_net", write("net.prototxt", SMALL_NET), *words]) == 1
    assert part in capsys.readouterr().err
    assert [path.name for path in folder.iterdir()] == ["net.prototxt"]
