"""Print the latency of the nets in demitasse.models, on filler weights and random images.

python benchmarks/inference.py
python benchmarks/inference.py resnet50 mobilenet_v2 --batch 8 --threads 1
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import demitasse
from demitasse import caffe
from demitasse.models import MODELS, Model

WARM_UP_RUNS, FEWEST_RUNS = 3, 5


def write_model(model: Model, batch: int, folder: Path) -> tuple[Path, Path]:
    prototxt, weights = folder / "net.prototxt", folder / "net.caffemodel"
    prototxt.write_text(str(model(batch)))
    caffe.set_random_seed(0)
    net = caffe.Net(prototxt, caffe.TEST)
    for layer in net.layers:
        if layer.type == "BatchNorm":  # its variance starts at 0, which would overflow within a few layers
            for blob in layer.blobs[1:]:
                blob.data[...] = 1
    net.save(weights)
    return prototxt, weights


def measure(model: Model, batch: int, threads: int | None, seconds: float) -> list[float]:
    """The milliseconds that each call took."""
    images = np.random.default_rng(0).standard_normal((batch, *model.image), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        net = demitasse.compile(*write_model(model, batch, Path(folder)), threads=threads)
    for _ in range(WARM_UP_RUNS):
        if not np.isfinite(net(data=images)["prob"]).all():
            raise SystemExit(f"{model.name}: its output is not finite")
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < FEWEST_RUNS:
        net(data=images)
        times.append((time.perf_counter() - start) * 1000)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", metavar="NET", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, help="default: every usable core")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each net (default: 2)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.nets if name not in MODELS]:
        parser.error(f"there is no net {unknown[0]}; choose from {', '.join(MODELS)}")
    print(f"{'net':<14} {'median ms':>10} {'best ms':>10} {'images/s':>10} {'runs':>7}")
    for name in arguments.nets or MODELS:
        times = measure(MODELS[name], arguments.batch, arguments.threads, arguments.seconds)
        median = statistics.median(times)
        rate = arguments.batch * 1000 / median
        print(f"{name:<14} {median:>10.3f} {min(times):>10.3f} {rate:>10.1f} {len(times):>7}", flush=True)


if __name__ == "__main__":
    main()
