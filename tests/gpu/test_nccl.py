"""A process for each GPU, against one on the CPU."""

import pytest
from ranks import COMMAND, SMALL_BUCKETS, assert_as_one_process, finished, mpiexec, plain_net, write_job
from training import snapshots

from demitasse import caffe
from demitasse.commands.main import main
from demitasse.runtime import gpu, launch
from helpers import refused, write

TRAIN = "train -solver solver.prototxt -gpu 0,1"
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def preamble(cupy):
    """What each process runs first."""
    if gpu.gpu_count() < 2 or not caffe.has_nccl():
        pytest.skip("this needs two GPUs and NCCL")
    return SMALL_BUCKETS + "import emulator; emulator.install()\n" * cupy.__name__.startswith("emulator")


@pytest.mark.parametrize("launcher", [list, mpiexec], ids=["alone", "mpiexec"])
def test_two_gpus_train_as_one_process_with_twice_the_batch(preamble, launcher):
    write_job(test_iter=1, test_interval=6)
    assert finished(launcher(), preamble + COMMAND, TRAIN).count("Snapshotting to") == 1
    assert_as_one_process("solver_iter_12.caffemodel")


def test_a_failure_on_one_gpu_ends_the_command(preamble):
    write_job()
    write("net.prototxt", plain_net(2).replace("num_output: 3", "num_output: 2"))
    log = finished([], preamble + COMMAND, TRAIN, fails=True)
    assert 'rank 1: layer "loss"' in log and "GPU 1 ended with status 1" in log
    assert not snapshots()


PYCAFFE = """
import multiprocessing
from demitasse import caffe

def train(uid, rank):
    caffe.set_mode_gpu()
    caffe.set_device(rank)
    caffe.set_solver_count(2)
    caffe.set_solver_rank(rank)
    caffe.set_multiprocess(True)
    solver = caffe.SGDSolver("solver.prototxt")
    solver.net.params["score"][1].data[...] += rank
    nccl = caffe.NCCL(solver, uid)
    nccl.bcast()
    solver.add_callback(nccl)
    solver.net.after_backward(nccl)
    solver.step(solver.param.max_iter)
    solver.net.save(f"{rank}.caffemodel")

if __name__ == "__main__":
    uid = caffe.NCCL.new_uid()
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.starmap(train, [(uid, 0), (uid, 1)], 1)
"""


def test_pycaffes_calls(preamble):
    write_job()
    finished([], preamble + PYCAFFE)
    assert_as_one_process("1.caffemodel")


def test_refusals(emulated, monkeypatch, capsys):
    monkeypatch.setattr(launch, "_team", None)
    path = write_job()
    assert main(["train", "-solver", path, "-gpu", "1,1"]) == 1
    assert "names a GPU twice" in capsys.readouterr().err
    caffe.set_solver_count(2)
    solver = caffe.SGDSolver(path)
    with refused("needs caffe.NCCL"):
        solver.step(1)
    with refused("set_mode_gpu"):
        caffe.NCCL(solver, caffe.NCCL.new_uid())
    with refused("only a caffe.NCCL"):
        solver.net.after_backward(print)
