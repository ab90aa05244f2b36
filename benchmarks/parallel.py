"""Print how many images a second one process trains on, and how many several MPI ranks do, with a thread each.

python benchmarks/parallel.py
python benchmarks/parallel.py alexnet --batch 16 --ranks 4

Each job is `demitasse train` on a database of random images, and its rate is the median of those in its log. Jobs
take turns, so that they meet the same noise. "apart" is as many processes as there are ranks, side by side and
exchanging nothing, which is as well as this machine's cores can do.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

from demitasse.caffe.proto import caffe_pb2
from demitasse.models import MODELS, database
from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database

RECORDS, LINES = 1000, 10


def write_job(folder: Path, name: str, batch: int, iterations: int) -> Path:
    model, random = MODELS[name], np.random.default_rng(0)
    with new_database(folder / "images", "lmdb") as images:
        for index in range(RECORDS):
            pixels = random.integers(256, size=model.image, dtype=np.uint8)
            images.put(f"{index:08}", encode_datum(pixels, index % model.classes))
    net = model(data=[database(folder / "images", batch, "train", mean_value=128)])
    settings = caffe_pb2.SolverParameter(net_param=net, base_lr=1e-5, lr_policy="fixed", momentum=0.9, random_seed=0)
    settings.weight_decay, settings.snapshot_after_train = 4e-3, False
    settings.max_iter, settings.display = iterations, max(1, iterations // LINES)
    (path := folder / "solver.prototxt").write_text(str(settings))
    return path


def iterations_a_second(commands: list[list[str]]) -> float:
    """Summed over commands that run at the same time."""
    logging = os.environ | {"GLOG_minloglevel": "0"}
    jobs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=logging) for command in commands]
    logs = [job.communicate()[1] for job in jobs]
    if any(job.returncode for job in jobs):
        sys.exit("".join(logs))
    return sum(statistics.median(map(float, re.findall(r"\((\S+) iter/s", log)[2:])) for log in logs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", nargs="?", default="cifar10_quick", choices=MODELS, metavar="NET")
    parser.add_argument("--batch", type=int, default=100, help="of each rank (default: 100)")
    parser.add_argument("--ranks", type=int, default=2, help="default: 2")
    parser.add_argument("--iterations", type=int, default=100, help="in each job (default: 100)")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    if arguments.iterations < LINES:
        parser.error(f"--iterations must be at least {LINES}")
    launcher, ranks = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec", arguments.ranks
    with tempfile.TemporaryDirectory() as folder:
        solver = write_job(Path(folder), arguments.net, arguments.batch, arguments.iterations)
        train = [sys.executable, "-m", "demitasse", "train", "-solver", str(solver), "-threads", "1"]
        jobs = {
            "one process": ([train], 1),
            f"{ranks} ranks": ([[launcher, "-n", str(ranks), *train]], ranks),
            f"{ranks} apart": ([train] * ranks, 1),
        }
        rounds = [
            [iterations_a_second(commands) * batches * arguments.batch for commands, batches in jobs.values()]
            for _ in range(arguments.rounds)
        ]
    print(f"{'':<12} {'images/s':>10} {'speed-up':>10}  in each round")
    for column, name in enumerate(jobs):
        rate, ratios = statistics.median(row[column] for row in rounds), [row[column] / row[0] for row in rounds]
        print(f"{name:<12} {rate:>10.0f} {statistics.median(ratios):>10.2f}  {' '.join(f'{r:.2f}' for r in ratios)}")


if __name__ == "__main__":
    main()
