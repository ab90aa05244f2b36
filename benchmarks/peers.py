"""Time the nets in demitasse.models beside OpenVINO and ONNX Runtime, which get them through our ONNX export.

pip install onnx onnxruntime openvino
python benchmarks/peers.py
python benchmarks/peers.py resnet50 --batch 16 --threads 1 --precision bf16

Each engine has a process of its own, stopped between its turns so that its threads cannot spin. A peer that is not
installed is left out. "error" is the largest difference from demitasse's scores, over the largest score.
"""

import argparse
import importlib.util
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from inference import write_model

import demitasse
from demitasse.models import MODELS
from demitasse.runtime.machine import usable_cores

ROUNDS, SECONDS = 5, 0.25
Run = Callable[[np.ndarray], np.ndarray]


def open_demitasse(folder: Path, threads: int, precision: str) -> Run:
    net = demitasse.load(folder / "net.plan", threads=threads)
    return lambda images: net(images)[net.outputs[0]]


def open_onnxruntime(folder: Path, threads: int, precision: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "net.onnx", options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"data": images})[0]


def open_openvino(folder: Path, threads: int, precision: str) -> Run:
    sys.modules["openvino_telemetry"] = None  # so that it reports no usage
    import openvino

    core = openvino.Core()
    model = core.read_model(folder / "net.onnx")
    model.reshape(list(np.load(folder / "images.npy").shape))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda images: request.infer([images], share_inputs=True, share_outputs=True)[0]


ENGINES = {"demitasse": open_demitasse, "openvino": open_openvino, "onnxruntime": open_onnxruntime}


def serve(engine: str, folder: Path, threads: int, precision: str, pipe: Connection) -> None:
    """Sends the scores, and then a median time for each request."""
    run, images = ENGINES[engine](folder, threads, precision), np.load(folder / "images.npy")
    pipe.send(np.array(run(images)))
    while pipe.recv():
        times, end = [], time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < end or len(times) < 3:
            run(images)
            times.append(time.perf_counter() - start)
        pipe.send(1000 * statistics.median(times))


def race(name: str, engines: list[str], arguments: argparse.Namespace, folder: Path) -> float:
    """Prints a row, and returns the speed-up over the best peer."""
    model, threads, precision = MODELS[name], arguments.threads, arguments.precision
    files, scores = write_model(model, arguments.batch, folder), [model().layer[-1].bottom[0]]
    demitasse.export.to_onnx(demitasse.compile(*files, outputs=scores), folder / "net.onnx", check=False)
    demitasse.compile(*files, outputs=scores, threads=threads, precision=precision).save(folder / "net.plan")
    np.save(folder / "images.npy", np.random.default_rng(0).standard_normal((arguments.batch, *model.image), "f"))
    workers, results, times = [], [], [[] for _ in engines]
    try:
        for engine in engines:
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(
                target=serve, args=(engine, folder, threads, precision, theirs)
            )
            process.start()
            theirs.close()
            workers.append((process, ours))
            results.append(ours.recv())
            os.kill(process.pid, signal.SIGSTOP)
        for _ in range(ROUNDS):
            for (process, pipe), found in zip(workers, times, strict=True):
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(True)
                found.append(pipe.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in workers:
            process.kill()
    medians = list(map(statistics.median, times))
    error = max(abs(result - results[0]).max() for result in results) / abs(results[0]).max()
    speed_up = min(medians[1:]) / medians[0]
    print(f"{name:<14}" + "".join(f"{ms:>13.3f}" for ms in medians) + f"{speed_up:>9.2f}x{error:>8.0e}", flush=True)
    return speed_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", metavar="NET", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    arguments = parser.parse_args()
    engines = [engine for engine in ENGINES if importlib.util.find_spec(engine)]
    if not engines[1:]:
        parser.error("no peer is installed")
    print(f"{'ms':<14}" + "".join(f"{engine:>13}" for engine in engines) + f"{'speed-up':>10}{'error':>8}")
    with tempfile.TemporaryDirectory() as folder:
        speed_ups = [race(name, engines, arguments, Path(folder)) for name in arguments.nets]
    print(f"geometric mean {statistics.geometric_mean(speed_ups):.2f}x, worst {min(speed_ups):.2f}x")


if __name__ == "__main__":
    main()
