"""Training and pycaffe on a GPU, against the CPU."""

import numpy as np
import pytest
from PIL import Image
from training import DEEP, HEAD, XAVIER, weights_of, write_solver

import demitasse
from demitasse import caffe
from demitasse.commands.main import main
from helpers import SMALL_NET, assert_close, conv, fully_connected, inputs, layer, model, normal, pool, refused, write

IMAGES = 'image_data_param { source: "list.txt" batch_size: 4 shuffle: true }'
SMALL = (
    layer("ImageData", "", "data label", IMAGES + " transform_param { scale: 0.01 mirror: true }")
    + fully_connected("data", "top", 8, XAVIER + " bias_term: false")
    + layer("BatchNorm", "top", "top", name="norm")
    + layer("Dropout", "top", "top", name="drop")
    + HEAD
)


@pytest.fixture
def pictures(folder):
    generator = np.random.default_rng(0)
    for index in range(10):
        Image.fromarray(generator.integers(256, size=(5, 5, 3), dtype=np.uint8)).save(f"{index}.png")
    write("list.txt", "".join(f"{index}.png {index % 3}\n" for index in range(10)))
    write("net.prototxt", SMALL)


def test_every_gradient_kernel(folder, cupy, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    write("net.prototxt", DEEP)
    solvers = [demitasse.Solver(write_solver(weight_decay=0.01), device=device) for device in ("cuda", "cpu")]
    for seed in range(3):
        losses = [solver.step(data=normal(4, 3, 9, 9, seed=seed), label=[0, 2, 1, 1]) for solver in solvers]
        assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert_close(*(weights_of(solver.net) for solver in solvers))


@pytest.mark.parametrize(("channels", "window"), [(132, "3 pad: 1"), (7, "5 pad: 3 stride: 2"), (4, "2 dilation: 3")])
def test_sums_over_each_channels_pixels(folder, cupy, monkeypatch, channels, window):
    """Those of BatchNorm and of depthwise filters, with each image in several pieces."""
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    shape, plain = (2, channels, 19, 22), f"bias_term: false group: {channels} {XAVIER}"
    text = conv("x", "a", channels, f"kernel_size: 1 {plain}") + layer("TanH", "a", "b") + layer("BatchNorm", "b", "c")
    text += conv("c", "d", channels, f"kernel_size: {window} {plain}") + pool("d", "e", "kernel_size: 3")
    write("net.prototxt", inputs(x=shape) + text + layer("Reduction", "e", "loss", "loss_weight: 0.01"))
    solvers = [demitasse.Solver(write_solver(), device=device) for device in ("cuda", "cpu")]
    for solver in solvers:
        solver.step(x=normal(*shape))
    assert_close(*(weights_of(solver.net) for solver in solvers))


@pytest.mark.parametrize(("channels", "outputs", "groups"), [(3, 72, 1), (20, 132, 1), (24, 136, 2), (6, 70, 1)])
def test_wide_filters_gradient(folder, cupy, channels, outputs, groups):
    text = conv("x", "a", outputs, f"kernel_size: 3 pad: 1 stride: 2 group: {groups} {XAVIER}")
    text += layer("Reduction", "a", "loss", "loss_weight: 0.01 reduction_param { operation: SUMSQ }")
    write("net.prototxt", inputs(x=(3, channels, 13, 14)) + text)
    solvers = [demitasse.Solver(write_solver(), device=device) for device in ("cuda", "cpu")]
    for solver in solvers:
        solver.step(x=normal(3, channels, 13, 14))
    assert_close(*(weights_of(solver.net) for solver in solvers))


def test_the_time_command_times_each_kernel(folder, cupy, capsys):
    write("net.prototxt", DEEP)
    assert main(["time", "-model", "net.prototxt", "-iterations", "3", "-gpu", "0"]) == 0
    heading, *rows = capsys.readouterr().out.splitlines()
    *each, total = (float(row.split()[0].replace(",", "")) for row in rows)
    assert "GFLOP/s" in heading and min(each) > 0 and sum(each) == pytest.approx(total, rel=0.05)


def test_weights_that_learn_are_packed_again_on_every_step(folder, cupy, monkeypatch):
    """Whole numbers stay whole for these steps, so tensor cores must give the CPU's results."""
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    ones = 'kernel_size: 3 bias_term: false weight_filler { type: "constant" value: 1 }'
    total = layer("Reduction", "b", "loss", "loss_weight: 1")
    write("net.prototxt", inputs(x=(2, 4, 5, 5)) + conv("x", "a", 4, ones) + conv("a", "b", 3, ones) + total)
    path, batches = write_solver(base_lr=1, momentum=0), np.sign(normal(2, 2, 4, 5, 5))
    solvers = [demitasse.Solver(path, device="cuda", precision="tf32"), demitasse.Solver(path, device="cpu")]
    for solver in solvers:
        for x in batches:
            solver.step(x=x)
    assert_close(*(weights_of(solver.net) for solver in solvers))


@pytest.mark.parametrize("settings", [{}, {"type": '"Adam"', "iter_size": 2, "clip_gradients": 1}], ids=["SGD", "Adam"])
def test_a_run_moves_between_devices(pictures, cupy, settings):
    path = write_solver(
        lr_policy='"step"', stepsize=7, gamma=0.5, base_lr=0.01, test_iter=2, test_interval=5, **settings
    )
    unbroken = demitasse.Solver(path)
    unbroken.step(40)
    for part, device in enumerate(["cuda", "cpu", "cuda", "cuda:0"]):
        solver = demitasse.Solver(path, device=device)
        if part:
            solver.restore(f"solver_iter_{10 * part}.solverstate")
        solver.step(10)
        solver.snapshot()
    assert_close(weights_of(solver.net), weights_of(unbroken.net))
    assert_close(solver.test_scores[0], unbroken.test_scores[0])
    for name in ("data", "top"):
        assert_close(solver.net.blobs[name].data, unbroken.net.blobs[name].data)
    assert_close(solver.net.blobs["top"].diff, unbroken.net.blobs["top"].diff)
    assert_close(solver.net.params["top"][0].diff, unbroken.net.params["top"][0].diff)


def test_a_step_is_one_graph_and_moves_no_weights(pictures, emulated):
    solver = demitasse.Solver(write_solver(solver_mode="GPU"))
    solver.step(3)
    emulated.calls.clear()
    solver.step(20)
    assert (emulated.calls["graph"], emulated.calls["launch"]) == (20, 0)
    batch = 4 * (4 * 3 * 5 * 5 + 4)
    assert batch <= emulated.calls["upload bytes"] / 20 < batch + 64
    assert emulated.calls["download bytes"] / 20 < 64


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("settings", [{}, {"type": '"Adam"'}, {"iter_size": 2}], ids=["SGD", "Adam", "split"])
def test_a_bad_batch_changes_no_weight_or_history(folder, cupy, device, settings):
    write("net.prototxt", inputs(top=(4, 8), label=(4,)) + HEAD)
    good = {"top": normal(4, 8), "label": [0, 2, 1, 1]}
    upset, calm = (demitasse.Solver(write_solver(**settings), device=device) for _ in range(2))
    for bad, complaint in [({"label": [0, 3, 1, 1]}, "index 3"), ({"top": np.full((4, 8), np.nan)}, "loss is nan")] * 2:
        with refused(complaint):
            upset.step(**good | bad)
        assert upset.step(**good) == calm.step(**good)
    assert_close(weights_of(upset.net), weights_of(calm.net), 0)


def test_views_stay_live_and_a_net_follows_the_mode(folder, cupy):
    files = model(folder, "force_backward: true\n" + SMALL_NET)

    def script(choose):
        caffe.set_mode_cpu()
        net = caffe.Net(files.prototxt, files.caffemodel, caffe.TEST)
        weights, data = net.params["conv"][0].data, net.blobs["data"].data
        data[...] = normal(2, 3, 8, 8)
        seen = [net.forward()["prob"].copy()]
        choose()
        hidden, diff, seed = net.blobs["pool"].data, net.params["conv"][0].diff, net.blobs["prob"].diff
        for step in range(3):
            weights[step] *= 2
            data[1] += 1
            seed[...] = normal(*seed.shape, seed=step)
            seen += [net.forward()["prob"].copy(), hidden.copy(), net.backward()["data"].copy(), diff.copy()]
        net.blobs["pool"].data[...] = 1
        seen.append(net.forward(start="score")["prob"].copy())
        caffe.set_mode_cpu()
        net.blobs["data"].reshape(1, 3, 10, 10)
        return dict(enumerate([*seen, net.forward()["prob"], diff]))

    assert_close(script(caffe.set_mode_gpu), script(caffe.set_mode_cpu))


def test_layers_run_one_by_one_leave_their_blobs_there(folder, emulated):
    files = model(folder, SMALL_NET)
    caffe.set_mode_gpu()
    net = caffe.Net(files.prototxt, files.caffemodel, caffe.TEST)
    net.forward(end="score")
    emulated.calls.clear()
    score = net.forward(end="score")["score"]
    assert (emulated.calls["download bytes"], emulated.calls["upload bytes"] < 100) == (score.nbytes, True)


def test_commands(pictures, emulated, capsys):
    solver = write_solver(max_iter=4)
    assert main(["train", "-solver", solver, "-gpu", "1"]) == 0
    assert emulated.calls["graph"] == 3
    assert main(["test", "-model", "net.prototxt", "-weights", "solver_iter_4.caffemodel", "-gpu", "0"]) == 0
    assert emulated.calls["graph"] == 3 + 49
    assert main(["device_query", "-gpu", "all"]) == 0
    assert capsys.readouterr().err.count("Emulator") == 2
    assert main(["train", "-solver", solver, "-gpu", "2"]) == 1
    assert "there is no GPU 2" in capsys.readouterr().err
