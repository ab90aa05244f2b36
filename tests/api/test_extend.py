"""Users' own layers and data sources, starting with the examples in the manual."""

import os
import re
import runpy
from typing import Literal
from unittest.mock import patch

import numpy as np
import pytest

import demitasse
from demitasse import caffe, extend
from demitasse.compiler.data import SOURCE_TYPES
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.protos.custom import BLOCKS
from demitasse.runtime.plan_file import read_plan
from helpers import ROOT, assert_close, conv, fully_connected, inputs, layer, model, normal, python, refused, write

MANUAL = (ROOT / "docs" / "custom-layers.md").read_text()
(MISH, WAVES), (MISH_LAYER, WAVES_LAYER) = (
    re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL) for language in ("python", "prototxt")
)
X = normal(2, 3, 4, 5)


@pytest.fixture(autouse=True)
def registered(folder):
    with patch.dict(LAYER_TYPES), patch.dict(SOURCE_TYPES), patch.dict(BLOCKS):
        runpy.run_path(write("examples.py", "import numpy as np\n" + MISH + WAVES))
        yield


def mish(x):
    return 3 * x * np.tanh(np.log1p(np.exp(2 * x.astype(float))))


def compiled(text):
    return demitasse.compile(write("net.prototxt", inputs(x=X.shape) + text))


def test_the_example_has_values_and_gradients():
    net = caffe.Net(write("net.prototxt", "force_backward: true\n" + inputs(x=X.shape) + MISH_LAYER), caffe.TEST)
    assert_close(net.forward(x=X)["y"], mish(X), 1e-5)
    slopes = (mish(X.astype(float) + 1e-6) - mish(X.astype(float) - 1e-6)) / 2e-6
    assert_close(net.backward(y=np.ones(X.shape))["x"], slopes, 1e-5)
    assert_close(net.params["mish"][0].diff, mish(X).sum((0, 2, 3)) / 3, 1e-5)
    net.params["mish"][0].data[...] = 6
    net.save("net.caffemodel")
    assert_close(demitasse.compile("net.prototxt", "net.caffemodel")(X)["y"], 2 * mish(X), 1e-5)


def test_the_example_fuses(folder):
    files = model(folder, inputs(data=X.shape) + conv("data", "x", 16) + MISH_LAYER + conv("y", "z", 16))
    net = files.compile()
    files.check(net, data=X)
    net.save("net.plan")
    steps = read_plan("net.plan").plan.main.steps
    assert [step.layers for step in steps if "mish" in step.layers] == [("x", "mish")]


def test_the_command_line_finds_a_package(folder):
    (folder / "mine-1.dist-info").mkdir()
    write("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("mine-1.dist-info/entry_points.txt", "[demitasse.layers]\nmine = examples\n")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    for text in (MISH_LAYER, layer("GatedMish")):
        write("net.prototxt", inputs(x=X.shape) + text)
        done = python("-m", "demitasse", "inspect", "net.prototxt", "--ir", env=environment)
        assert "tanh" in done.stdout, done.stderr
    write("examples.py", "import missing_module")
    done = python("-m", "demitasse", "inspect", "net.prototxt", env=environment)
    assert done.returncode and "examples" in done.stderr and "Traceback" not in done.stderr


def test_each_kind_of_setting():
    seen = []

    @extend.layer("RGBResize")
    def resize(
        layer,
        x,
        *,
        n: int,
        sizes: list[float] = (),
        how: Literal["UP", "DOWN"] = "UP",
        on=False,
        note: str | None = None,
    ):
        seen[:] = n, sizes, how, on, note
        return x, -x

    compiled(layer("RGBResize", tops="y z", settings="rgb_resize_param { n: -1 }"))
    assert seen == [-1, (), "UP", False, None]
    block = 'rgb_resize_param: < n: 2 sizes: 0.1 sizes: 3 how: DOWN on: true note: "rgb_resize_param {" >'
    compiled(layer("RGBResize", settings=block))
    assert seen == [2, [0.1, 3], "DOWN", True, "rgb_resize_param {"]
    for settings, complaint in (
        ("", "rgb_resize_param needs a value for n"),
        ("rgb_resize_param { n: 1 size: 2 }", 'no field "size"; did you mean "sizes"?'),
        ("rgb_resize_param { n: 1 how: LEFT }", "choose from UP, DOWN"),
        ("rgb_resize_param { n: 1.5 }", "1.5"),
        ("rgb_resise_param { }", 'did you mean "rgb_resize_param"?'),
    ):
        with refused("net.prototxt:2", complaint):
            compiled(layer("RGBResize", settings=settings))


def test_registering_again_replaces():
    extend.layer("GatedMish")(lambda layer, x, *, shift=0.0: x + shift)
    assert_close(compiled(layer("GatedMish", settings="gated_mish_param { shift: 2 }"))(X)["y"], X + 2)


def test_a_layer_that_needs_numbers_for_sizes_still_takes_any():
    extend.layer("Flip")(
        lambda layer, x: extend.concat([extend.narrow(x, 0, i, 1) for i in range(x.shape[0])][::-1], 0)
    )
    net = compiled(layer("Flip"))
    for x in (X, normal(3, 3, 4, 5)):
        assert_close(net(x)["y"], x[::-1], 0)


def test_mistakes_are_named():
    with refused('unknown layer type "Mash"', "docs/custom-layers.md"):
        compiled(layer("Mash"))
    with refused('no field "mash_param"', "docs/custom-layers.md"):
        compiled(layer("Mash", settings="mash_param { }"))
    with refused("it has 2 bottoms but takes 1"):
        compiled(layer("GatedMish", "x x"))
    with refused('"ReLU" is a built-in layer type'):
        extend.layer("ReLU")(lambda layer, x: x)
    with refused('"norm_param" is a built-in block'):
        extend.layer("Norm")(lambda layer, x, *, p=2: x)
    with refused('setting "table" must be annotated'):
        extend.layer("Table")(lambda layer, x, *, table: x)
    extend.layer("Clash")(lambda layer, x: x + extend.transpose(x, (0, 1, 3, 2)))
    with refused('layer "y" (Clash)', "cannot broadcast"):
        compiled(layer("Clash"))
    extend.layer("Silent")(lambda layer, x: None)
    with refused("must return values"):
        compiled(layer("Silent"))


def test_a_source_and_a_loss_train_and_resume():
    extend.layer("L1Loss", loss=True)(lambda layer, x, y: extend.total(abs(x - y)) / x.shape[0])
    text = WAVES_LAYER + fully_connected("x", "guess", 1) + layer("L1Loss", "guess pitch", "loss")
    settings = 'base_lr: 0.02 lr_policy: "fixed" random_seed: 3 snapshot: 40 snapshot_prefix: "s"'
    write("solver.prototxt", f"{settings} net_param {{ {text} }}")
    solver, losses = caffe.SGDSolver("solver.prototxt"), []
    for _ in range(60):
        solver.step(1)
        losses.append(float(solver.net.blobs["loss"].data))
    assert np.mean(losses[-10:]) < 0.75 * np.mean(losses[:3]) and len(set(losses)) == 60
    resumed = caffe.SGDSolver("solver.prototxt")
    resumed.restore("s_iter_40.solverstate")
    resumed.step(20)
    assert_close(resumed.net.params["guess"][0].data, solver.net.params["guess"][0].data, 0)


def test_a_source_is_asked_for_each_batch_once_and_may_change_shape():
    asked = []

    @extend.source("Growing")
    def growing(request):
        asked.append((request.number, request.training))
        return np.full((request.number + 1, 2), -request.number)

    net = caffe.Net(write("net.prototxt", layer("Growing", "", "x") + layer("AbsVal")), caffe.TEST)
    assert [net.forward()["y"].tolist() for _ in range(2)] == [[[0, 0]], [[1, 1], [1, 1]]]
    assert asked == [(0, False), (1, False)]
    with refused("it has 2 tops but makes 1"):
        caffe.Net(write("net.prototxt", layer("Growing", "", "x y")), caffe.TEST)
