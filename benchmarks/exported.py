"""Export nets as C libraries, check each one's `main` against the plan, and time the two side by side.

python benchmarks/exported.py lenet resnet50 mobilenet_v1
python benchmarks/exported.py deploy.prototxt --sanitize
python benchmarks/exported.py lenet mobilenet_v1 --target aarch64-linux --run "qemu-aarch64 -L /usr/aarch64-linux-gnu"
python benchmarks/exported.py lenet --target aarch64-macos

A net is one of demitasse.models, on filler weights, or a prototxt with a .caffemodel beside it. With --sanitize or
--run nothing is timed, and another --target without --run is only built.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from inference import write_model

import demitasse
from demitasse.models import MODELS

ROUNDS, ROUND_SECONDS = 7, 0.15
TOLERANCE = 1e-4  # of the largest output


def call(*words: object) -> str:
    return subprocess.run([*map(str, words)], stdout=subprocess.PIPE, text=True, check=True).stdout


def fastest(net: demitasse.Net, arrays: list[np.ndarray], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        net(*arrays)
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def report(name: str, arguments: argparse.Namespace, folder: Path) -> str:
    files = write_model(MODELS[name], 1, folder) if name in MODELS else (name, Path(name).with_suffix(".caffemodel"))
    library, options = folder / "library", {"threads": arguments.threads}
    # The scores before a last Softmax show errors that its rounding to 0 and 1 would hide.
    if name in MODELS:
        options["outputs"] = ["prob", *MODELS[name](1).layer[-1].bottom]
    demitasse.export.to_c(demitasse.compile(*files, target=arguments.target, **options), library, name="net")
    flags = ["CFLAGS=-fsanitize=address"] * arguments.sanitize
    call("make", "-j2", "-C", library, f"ZIG={shlex.quote(sys.executable)} -m ziglang", *flags)
    (shared,) = (path for suffix in ("so", "dylib", "dll") for path in library.glob(f"*.{suffix}"))
    outcome = f"{shared.name} has {shared.stat().st_size / 1000:.0f} kB"
    if arguments.target and not arguments.run:
        return outcome

    net, generator = demitasse.compile(*files, **options), np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in net.inputs.values()]
    paths = [folder / f"{number}.raw" for number in range(len(arrays) + len(net.outputs))]
    for array, path in zip(arrays, paths, strict=False):
        array.tofile(path)
    (program,) = (path for path in library.glob("main*") if path.suffix in ("", ".exe"))
    call(*shlex.split(arguments.run), program, *paths)
    worst = 0.0
    for (output, expected), path in zip(net(*arrays).items(), paths[len(arrays) :], strict=True):
        difference = abs(np.fromfile(path, np.float32).reshape(expected.shape) - expected).max() / abs(expected).max()
        if not difference <= TOLERANCE:
            raise SystemExit(f"{name}: {output} differs from the plan's by {difference:.1g}")
        worst = max(worst, difference)
    outcome += f", and differs from the plan by {worst:.1g}"
    if arguments.sanitize or arguments.run:
        return outcome

    runs = max(5, int(ROUND_SECONDS * 1000 / fastest(net, arrays, 3)))
    times = [(float(call(program, "-r", runs, *paths).split()[-2]), fastest(net, arrays, runs)) for _ in range(ROUNDS)]
    own, plan = np.min(times, axis=0)
    return f"{outcome}; it takes {own:.3f} ms and the plan {plan:.3f} ms ({own / plan:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+", metavar="NET")
    parser.add_argument("--threads", type=int, help="default: every usable core")
    parser.add_argument("--sanitize", action="store_true", help="build with AddressSanitizer")
    parser.add_argument("--target", help="of the library; the plan is always for this machine")
    parser.add_argument("--run", default="", metavar="COMMAND", help="an emulator for the target")
    arguments = parser.parse_args()
    for name in arguments.nets:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {report(name, arguments, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
