import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import lmdb
import numpy as np
import pytest
from training import messages, snapshots, write_net_and_data, write_solver

from demitasse import caffe
from demitasse.commands.main import main
from demitasse.protos.schema import message_class
from demitasse.runtime import log
from helpers import assert_close, python

TRAIN = [sys.executable, "-m", "demitasse", "train", "-solver", "solver.prototxt", "-threads", "1"]
NUMBER = r"-?[\d.]+(e[-+]\d+)?"


@pytest.fixture(autouse=True)
def files(folder, monkeypatch):
    write_net_and_data()
    monkeypatch.setattr(log.log, "handlers", log.log.handlers.copy())
    monkeypatch.setattr(log.console, "level", log.console.level)


@pytest.fixture
def command(capsys):
    """Returns the log's messages."""

    def run(words):
        status, (out, err) = main(words.split()), capsys.readouterr()
        assert (status, out) == (0, ""), err
        assert all(re.match(r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \S+:\d+\] .", line) for line in err.splitlines())
        return messages(err)

    return run


@pytest.fixture
def trained(command):
    write_solver(max_iter=3)
    command("train -solver solver.prototxt")
    return caffe.Net("net.prototxt", "solver_iter_3.caffemodel", caffe.TEST)


def assert_lines(lines, expected):
    """In `expected`, % stands for a number."""
    assert len(lines) == len(expected), lines
    for line, pattern in zip(lines, expected, strict=True):
        assert re.fullmatch(re.escape(pattern).replace("%", NUMBER), line), (line, pattern)


def test_trains_log(command):
    write_solver(max_iter=2, display=2, test_iter=1, test_interval=2, test_initialization="false", solver_mode="GPU")
    lines = command("--solver=solver.prototxt train")
    assert "trains on the CPU" in lines[0]
    assert lines[1:5] == [
        "Setting up data",
        "Top shape: 4 1 4 4 (64)",
        "Top shape: 4 (4)",
        "Memory required for data: 272",
    ]
    expected = [
        "Solving Small",
        "Learning Rate Policy: fixed",
        "Iteration 0 (% iter/s, %s/2 iters), loss = %",
        "    Train net output #0: loss = % (* 1 = % loss)",
        "Iteration 0, lr = 0.05",
        "Snapshotting to binary proto file solver_iter_2.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_2.solverstate",
        "Iteration 2, loss = %",
        "Iteration 2, Testing net (#0)",
        "    Test net output #0: accuracy = %",
        "    Test net output #1: loss = % (* 1 = % loss)",
        "Optimization Done.",
        "Optimization Done.",
    ]
    assert_lines(lines[lines.index("Solving Small") :], expected)


def test_debug_info_changes_no_weight(command, trained):
    write_solver(max_iter=3, display=2, debug_info="true", snapshot_prefix='"debug"')
    text = "\n".join(command("train -solver solver.prototxt"))
    for part in (
        "[Forward] Layer score, top blob score data: ",
        "[Backward] Layer score, param blob 1 diff: ",
        "L2 norm",
    ):
        assert text.count(part) == 2
    net = caffe.Net("net.prototxt", "debug_iter_3.caffemodel", caffe.TEST)
    assert_close(net.params["hidden"][0].data, trained.params["hidden"][0].data)


def test_glogs_flags_and_variables(command):
    write_solver(max_iter=1)
    os.mkdir("logs")
    command("train -solver solver.prototxt -log_dir logs -logtostderr")
    assert not os.listdir("logs")
    assert command("train -solver solver.prototxt -log_dir logs") == messages(Path("logs/caffe.INFO").read_text())
    assert re.fullmatch(r"caffe\..+\.log\.INFO\.\d{8}-\d{6}\.\d+", os.readlink("logs/caffe.INFO"))
    assert command("train -solver solver.prototxt -minloglevel=2") == []
    done = python("-m", "demitasse", "device_query", env=os.environ | {"GLOG_minloglevel": "2"})
    assert (done.returncode, done.stderr) == (0, "")


def test_test(command, trained):
    caffe.set_random_seed(0)  # the test net mirrors at random
    lines = command("test -model net.prototxt -weights solver_iter_3.caffemodel -iterations 2")
    batches = [f"Batch {batch}, {name} = %" for batch in (0, 1) for name in ("accuracy", "loss")]
    assert_lines(lines[-7:], [*batches, "Loss: %", "accuracy = %", "loss = % (* 1 = % loss)"])
    caffe.set_random_seed(0)
    net = caffe.Net("net.prototxt", "solver_iter_3.caffemodel", caffe.TEST)
    assert float(lines[-3].split()[1]) == pytest.approx(np.mean([float(net.forward()["loss"]) for _ in range(2)]), 1e-5)


def test_time(capsys):
    assert main(["time", "-model", "net.prototxt", "-iterations", "2"]) == 0
    out, err = capsys.readouterr()
    roof, header, *kernels, total = out.splitlines()
    assert roof.startswith("Roof: ") and header.split()[:3] == ["us", "GFLOP/s", "GB/s"]
    assert any("packed product" in kernel and "score" in kernel for kernel in kernels)
    assert float(total.split()[0]) == pytest.approx(sum(float(kernel.split()[0]) for kernel in kernels), abs=0.3)
    lines = messages(err)
    layers = ("data", "hidden", "norm", "drop", "score", "loss")
    expected = [f"{name:>10}\t{way}: % ms." for name in layers for way in ("forward", "backward")]
    expected += [f"Average {what}: % ms." for what in ("Forward pass", "Backward pass", "Forward-Backward")]
    assert_lines(lines[-17:-1], [*expected, "Total Time: % ms."])


def test_device_query(command):
    assert command("device_query")[0].split()[:2] == ["Device:", "CPU"]


def test_extract_features(command, trained):
    command("extract_features solver_iter_3.caffemodel net.prototxt hidden,score hidden_db,score_db 2 lmdb")
    rows = {}
    for name in ("hidden", "score"):
        with lmdb.open(f"{name}_db", readonly=True) as database, database.begin() as reading:
            keys, values = zip(*reading.cursor(), strict=True)
        assert keys == tuple(b"%010d" % index for index in range(8))
        rows[name] = np.array([message_class("caffe.Datum").FromString(value).float_data for value in values])
    w, b = (blob.data for blob in trained.params["score"])
    assert_close(rows["score"], rows["hidden"] @ w.T + b)


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("train", "--solver"),
        ("train -solver solver.prototxt -gpu 0", "-gpu 0"),
        ("train -solver solver.prototxt -weights a -snapshot b", "not both"),
        ("train -solver solver.prototxt -snapshot b", "b: cannot read it"),
        ("train -solver solver.prototxt -log_dir nowhere", "cannot write a log in nowhere"),
        ("train -solver net.prototxt", "net.prototxt"),
        ("test -model net.prototxt -weights net.prototxt", "not in Caffe's binary format"),
        ("time -model net.prototxt -iterations 0", "at least 1"),
        ("extract_features w net.prototxt a,b c 1 lmdb", "give one each"),
    ],
)
def test_refusals(capsys, words, part):
    write_solver(max_iter=1)
    assert main(words.split()) == 1
    assert part in capsys.readouterr().err.splitlines()[-1]
    assert not snapshots()


# Signals


@contextmanager
def training(*flags):
    """A run in another process, once it is under way."""
    with subprocess.Popen([*TRAIN, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            read_until(process, ", lr = ")
            yield process
        finally:
            process.kill()


def read_until(process, part):
    assert any(part in line for line in process.stderr)


@pytest.mark.parametrize(("number", "after_train"), [(signal.SIGINT, "true"), (signal.SIGTERM, "false")])
def test_signals_that_snapshot_and_stop(number, after_train):
    write_solver(max_iter=10**9, display=1000, snapshot_after_train=after_train)
    with training() as process:
        process.send_signal(number)
        lines = messages(process.stderr.read())
        assert (process.wait(), len(snapshots())) == (0, 2)
    assert lines[-2:] == ["Optimization stopped early.", "Optimization Done."]


def test_a_hang_up_snapshots_and_goes_on_and_effects_can_be_chosen():
    write_solver(max_iter=10**9, display=100)
    with training("-sigint_effect", "snapshot") as process:
        for number in (signal.SIGHUP, signal.SIGINT):
            process.send_signal(number)
            read_until(process, "Snapshotting solver state")
            read_until(process, ", lr = ")
    assert len(snapshots()) == 4


def test_ctrl_c_snapshots_even_though_it_ended_the_logs_reader():
    write_solver(max_iter=10**9, display=1000)
    with training() as process:
        process.stderr.close()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), len(snapshots())) == (0, 2)


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_terminal_gets_a_bar_and_may_go_away(hangs_up):
    write_solver(max_iter=10**9, display=10)
    ours, theirs = os.openpty()
    with subprocess.Popen(TRAIN, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}) as process:
        os.close(theirs)
        try:
            shown = b""
            while not re.search(rb"loss .* rate 0.05 .*left", shown):
                shown += os.read(ours, 4096)
            assert b"Solving Small" in shown and b"Iteration" not in shown
            if hangs_up:
                os.close(ours)
            process.send_signal(signal.SIGINT)
            with suppress(OSError):
                while not hangs_up and os.read(ours, 4096):
                    pass
            assert (process.wait(), len(snapshots())) == (0, 2)
        finally:
            process.kill()
    if not hangs_up:
        os.close(ours)


def test_a_run_killed_at_random_moments_ends_with_the_unbroken_runs_weights(command):
    def latest():
        states = sorted(Path().glob("solver_iter_*.solverstate"), key=lambda path: int(path.stem.split("_")[-1]))
        return ["-snapshot", str(states[-1])] if states else []

    # A run blocks on its unread log, so it cannot end before it is killed.
    settings = {"max_iter": 2000, "display": 1, "test_iter": 2, "test_interval": 13}
    write_solver(snapshot=7, **settings)
    chance = random.Random(0)
    for _ in range(4):
        with training(*latest()) as process:
            for _ in range(chance.randrange(2, 5)):
                read_until(process, "Snapshotting to")
            time.sleep(chance.random() / 200)
        assert process.returncode == -signal.SIGKILL
    write_solver(**settings)
    command(" ".join([*TRAIN[3:], *latest()]))
    write_solver(snapshot_prefix='"unbroken"', **settings)
    command(" ".join(TRAIN[3:]))
    assert Path("solver_iter_2000.caffemodel").read_bytes() == Path("unbroken_iter_2000.caffemodel").read_bytes()
