"""What the tests of several ranks share: starting them, and a net whose gradients fill more than one bucket."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest
from training import XAVIER, write_net_and_data, write_solver

import demitasse
from demitasse.protos.weights import read_weights
from helpers import ROOT, assert_close, fully_connected, layer, write

SMALL_BUCKETS = "from demitasse.runtime import buckets, mpi; buckets.BUCKET_FLOATS = mpi._PIECE_FLOATS = 8\n"
COMMAND = "from demitasse.commands.main import main\nif __name__ == '__main__': raise SystemExit(main())\n"


def plain_net(batch, backend="LMDB", source="db"):
    data = f'data_param {{ source: "{source}" backend: {backend} batch_size: {batch} }}'
    return (
        layer("Data", "", "data label", data + " transform_param { scale: 0.01 crop_size: 4 mirror: true }")
        + fully_connected("data", "hidden", 6, XAVIER)
        + layer("TanH", "hidden", "hidden", name="tanh")
        + fully_connected("hidden", "score", 3, XAVIER)
        + layer("SoftmaxWithLoss", "score label", "loss")
    )


def write_job(**settings):
    write_net_and_data()
    write("net.prototxt", plain_net(4))
    return write_solver(**{"max_iter": 12, "weight_decay": 0.01} | settings)


def stored(path):
    return {f"{name}[{i}]": blob.values for name, blobs in read_weights(path) for i, blob in blobs.items()}


def assert_as_one_process(path, ranks=2):
    """The weights in this file are those that solver.prototxt gives on the CPU with a batch that much larger."""
    found = stored(path)
    write("net.prototxt", plain_net(4 * ranks))
    (solver := demitasse.Solver("solver.prototxt")).step(solver.param.max_iter)
    solver.net.save("alone.caffemodel")
    assert_close(found, stored("alone.caffemodel"), 1e-5)


def mpiexec(ranks=2):
    pytest.importorskip("mpi4py")
    path = shutil.which("mpiexec", path=Path(sys.executable).parent) or pytest.skip("mpich is not installed")
    return [path, "-n", str(ranks)]


@contextmanager
def started(launcher, script, words=""):
    command = [*launcher, sys.executable, write("script.py", dedent(script)), *words.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.kill()


def finished(launcher, script, words="", fails=False):
    """What the job logged."""
    with started(launcher, script, words) as job:
        output, log = job.communicate(timeout=150)
    assert bool(job.returncode) == fails, output + log
    return log
