import sys

import pytest
from PIL import Image

from demitasse.commands.curves import read_curves
from demitasse.commands.main import main
from helpers import inputs, layer, write

LOG = "".join(
    f"I0102 17:39:40.622701  6756 solver.cpp:237] {line}\r\n"
    for line in [
        "Iteration 0, Testing net (#0)",
        "    Test net output #0: $top^ = 0.25",
        "    Test net output #1: $top^ = 0.5",
        "Iteration 0, Testing net (#1)",
        "    Test net output #0: loss = 3 (* 1 = 3 loss)",
        "Iteration 0 (-nan iter/s, 0.1s/10 iters), loss = 2.5",
        "Iteration 0, lr = 1e-05",
        "Iteration 10 (100 iter/s, 0.1s/10 iters), loss = -nan",
        "MultiStep Status: Iteration 10, step = 1",
        "Resuming from s_iter_10.solverstate",
        "Iteration 10, loss = 1.5",
    ]
)


def test_table(folder, capsys):
    assert main(["plot", write("log", LOG), "--csv"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "iteration,test $top^,test $top^[1],test#1 loss,loss,lr",
        "0,0.25,0.5,3.0,2.5,1e-05",
        "10,,,,1.5,",
    ]


def test_picture(folder):
    assert main(["plot", write("train.log", LOG)]) == 0
    with Image.open("train.log.png") as image:
        assert (31, 119, 180) in {colour for _, colour in image.convert("RGB").getcolors(1 << 24)}  # the first curve


def test_our_own_log(folder, capsys):
    write("net", inputs(x=[1]) + layer("Bias", settings="bias_param { axis: 0 } loss_weight: 1"))
    write("solver", 'net: "net" base_lr: 0.5 lr_policy: "fixed" max_iter: 2 display: 1 snapshot_after_train: false')
    assert main(["train", "-solver", "solver"]) == 0
    curves = read_curves(write("log", capsys.readouterr().err))
    assert (curves["loss"], curves["lr"]) == ({0: 0, 1: -0.5, 2: -1}, {0: 0.5, 1: 0.5})


@pytest.mark.parametrize(
    ("log", "output", "part"),
    [("", "a.png", "has no line like"), (LOG, "log", "also an input"), (LOG, "a.doc", 'cannot draw a "doc" file')],
    ids=["empty", "same", "format"],
)
def test_refusals(folder, capsys, log, output, part):
    assert main(["plot", write("log", log), "-o", output]) == 1
    assert part in capsys.readouterr().err


def test_without_matplotlib(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["plot", write("log", LOG)]) == 1
    assert "demitasse[plot]" in capsys.readouterr().err
