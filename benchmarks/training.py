"""Print the time of one SGD step, and the peak memory, for the nets in demitasse.models on random images.

python benchmarks/training.py
python benchmarks/training.py resnet50 --batch 16 --threads 1

Each net trains in a process of its own. The memory is that process's peak resident size, Python's included.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import demitasse
from demitasse.caffe.proto import caffe_pb2
from demitasse.models import MODELS

WARM_UP_STEPS, FEWEST_STEPS = 2, 3
SMALL_IMAGE, SMALL_IMAGE_BATCH, LARGE_IMAGE_BATCH = 32, 64, 8


def measure(name: str, batch: int, threads: int | None, seconds: float) -> tuple[list[float], float]:
    """The milliseconds that each step took, and the peak in MiB."""
    model, random = MODELS[name], np.random.default_rng(0)
    settings = caffe_pb2.SolverParameter(
        net_param=model(batch, train=True), base_lr=1e-5, lr_policy="fixed", momentum=0.9, weight_decay=5e-4
    )
    settings.random_seed = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "solver.prototxt"
        path.write_text(str(settings))
        solver = demitasse.Solver(path, threads=threads)
    images = random.standard_normal((batch, *model.image), np.float32)
    solver.step(WARM_UP_STEPS, data=images, label=random.integers(model.classes, size=batch))
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < FEWEST_STEPS:
        solver.step()
        times.append((time.perf_counter() - start) * 1000)
    unit = 1 if sys.platform == "darwin" else 1024
    return times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", metavar="NET", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--batch", type=int, help=f"default: {LARGE_IMAGE_BATCH}, or {SMALL_IMAGE_BATCH} small images")
    parser.add_argument("--threads", type=int, help="default: every usable core")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each net (default: 3)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.nets if name not in MODELS]:
        parser.error(f"there is no net {unknown[0]}; choose from {', '.join(MODELS)}")
    print(f"{'net':<14} {'batch':>6} {'median ms':>10} {'best ms':>10} {'images/s':>10} {'peak MiB':>10}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for name in arguments.nets or MODELS:
            small = MODELS[name].image[-1] <= SMALL_IMAGE
            batch = arguments.batch or (SMALL_IMAGE_BATCH if small else LARGE_IMAGE_BATCH)
            times, peak = processes.submit(measure, name, batch, arguments.threads, arguments.seconds).result()
            median = statistics.median(times)
            rate = batch * 1000 / median
            print(f"{name:<14} {batch:>6} {median:>10.2f} {min(times):>10.2f} {rate:>10.1f} {peak:>10.0f}", flush=True)


if __name__ == "__main__":
    main()
