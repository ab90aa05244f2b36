"""Real ranks under a real launcher, against one process."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from ranks import (
    COMMAND,
    SMALL_BUCKETS,
    assert_as_one_process,
    finished,
    mpiexec,
    plain_net,
    started,
    stored,
    write_job,
)
from training import NET, snapshots

from demitasse.commands.main import main
from demitasse.runtime.data.databases import Database, new_database
from helpers import assert_close, python, write

TRAIN = "train -solver solver.prototxt"
pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("ranks", "settings"), [(2, {}), (3, {"type": '"Adam"', "base_lr": 0.01, "clip_gradients": 0.5})], ids=["2", "3"]
)
def test_ranks_train_as_one_process_with_a_larger_batch(ranks, settings):
    write_job(display=4, test_iter=1, test_interval=6, **settings)
    log = finished(mpiexec(ranks), SMALL_BUCKETS + COMMAND, TRAIN + " -log_dir .")
    assert [log.count(part) for part in ("Iteration 4 (", "Iteration 6, Testing", "Snapshotting to")] == [1, 1, 1]
    assert len(list(Path().glob("caffe.*.log.*"))) == 1
    assert_as_one_process("solver_iter_12.caffemodel", ranks)


@pytest.mark.needs("plyvel")
def test_ranks_share_a_leveldb_and_accumulate():
    write_job(iter_size=2)
    with new_database("level", "leveldb") as copy:
        for key, value in Database("db", "lmdb").items():
            copy.put(key, bytes(value))
    write("net.prototxt", plain_net(4, "LEVELDB", "level"))
    finished(mpiexec(), SMALL_BUCKETS + COMMAND, TRAIN)
    assert_as_one_process("solver_iter_12.caffemodel")


def test_a_script_on_every_rank():
    """The ranks start from different weights, and run different programs because only one looks at its diffs."""
    write_job(snapshot_after_train="false")
    script = """
        import numpy as np, demitasse
        from demitasse import caffe
        from demitasse.runtime.launch import current_team

        team, solver = current_team(), demitasse.Solver("solver.prototxt")
        assert (solver.rank, solver.ranks) == (caffe.solver_rank(), caffe.solver_count()) == (team.rank, 2)
        assert team.gather("x" * team.rank) == ["", "x"] and team.lead(lambda: team.rank + 5) == 5
        if solver.rank:
            solver.net.params["score"][0].data[...] = 7
            solver.add_callback(lambda: None, lambda: solver.net.params["score"][0].diff.sum())
        losses = [solver.step() for _ in range(3)]

        def on_step(at):
            if solver.rank and at.iteration == 5:
                solver.request_snapshot()

        solver.solve(on_step=on_step)
        mine = [losses, *(array.tolist() for b in solver.net.params["hidden"] for array in (b.data, b.diff))]
        assert team.gather(mine) == [mine, mine]
        try:
            solver.restore("missing.solverstate")
        except demitasse.Error:
            solver.net.save(f"{solver.rank}.caffemodel")
    """
    finished(mpiexec(), script)
    assert snapshots() == ["solver_iter_5.caffemodel", "solver_iter_5.solverstate"]
    assert_as_one_process("1.caffemodel")


@pytest.mark.parametrize("failure", ["os.kill(os.getpid(), 9)", "1 / 0", "sys.exit()"])
def test_a_failed_rank_ends_the_job(failure):
    write_job(snapshot=4)
    script = f"""
        import os, sys, demitasse
        solver = demitasse.Solver("solver.prototxt")
        solver.solve(on_step=lambda at: solver.rank and at.iteration == 6 and {failure})
    """
    finished(mpiexec(), script, fails=True)
    assert snapshots() == ["solver_iter_4.caffemodel", "solver_iter_4.solverstate"]
    assert main([*TRAIN.split(), "-snapshot", "solver_iter_4.solverstate"]) == 0


def test_a_resumed_job_has_the_same_bits():
    write_job(snapshot=5, test_iter=1, test_interval=4)
    write("net.prototxt", NET)
    finished(mpiexec(), COMMAND, TRAIN)
    unbroken = stored("solver_iter_12.caffemodel")
    os.remove("solver_iter_12.caffemodel")
    finished(mpiexec(), COMMAND, TRAIN + " -snapshot solver_iter_5.solverstate")
    assert_close(stored("solver_iter_12.caffemodel"), unbroken, 0)


def test_a_bad_label_on_one_rank_is_named():
    write_job()
    write("net.prototxt", plain_net(2).replace("num_output: 3", "num_output: 2"))
    assert re.search(r'rank 1: layer "loss".* record "02"', finished(mpiexec(), COMMAND, TRAIN, fails=True))
    assert not snapshots()


def test_a_signal_to_the_launcher_snapshots_and_stops():
    write_job(max_iter=10**9, display=10**9)
    with started(mpiexec(), COMMAND, TRAIN) as job:
        assert any(", lr = " in line for line in job.stderr)
        job.send_signal(signal.SIGINT)
        assert "stopped early" in job.communicate(timeout=60)[1]
    assert len(snapshots()) == 2


def test_features_are_those_of_one_process():
    write_job(max_iter=1)
    assert main(TRAIN.split()) == 0
    words = "extract_features solver_iter_1.caffemodel net.prototxt hidden,score {0}1,{0}2 7 lmdb"
    write("net.prototxt", plain_net(4).replace("mirror: true", ""))
    assert main(words.format("alone").split()) == 0
    assert finished(mpiexec(), COMMAND, words.format("shared")).count("of 28 query images") == 2
    for blob in "12":
        assert list(Database(f"shared{blob}", "lmdb").items()) == list(Database(f"alone{blob}", "lmdb").items())
    assert "already exists" in finished(mpiexec(), COMMAND, words.format("shared"), fails=True)


def test_one_process_leaves_mpi_alone():
    write_job()
    script = "import sys, demitasse; demitasse.Solver('solver.prototxt').solve(); sys.exit('mpi4py' in sys.modules)"
    assert python("-c", script, env=os.environ | {"PMI_SIZE": "1"}).returncode == 0


def test_ranks_that_cannot_meet_do_not_train_apart(monkeypatch, capsys):
    write_job()
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert main(TRAIN.split()) == 1
    assert "`mpi` extra" in capsys.readouterr().err
    monkeypatch.setenv("DEMITASSE_MPI", "0")
    assert main(TRAIN.split()) == 0
