"""Time demitasse on a GPU beside PyTorch with cuDNN: same nets, weights and precision, on input that is already there.

python benchmarks/gpu.py
python benchmarks/gpu.py resnet50 --precisions fp16 --batches 1,32

PyTorch's time is its best of eager and CUDA-graph replay, in NCHW and channels last. "error" is the largest difference
between the two's scores, over the largest score.
"""

import argparse
import copy
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from inference import write_model
from torch_net import TorchNet, training_step

import demitasse
from demitasse import caffe
from demitasse.caffe.proto import caffe_pb2
from demitasse.models import MODELS

NETS = ["alexnet", "googlenet", "resnet50", "mobilenet_v1", "caffenet"]
TRAINED = {"lenet": 64, "cifar10_quick": 100, "mobilenet_v1": 64, "resnet50": 64}
TYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
ROUNDS, SECONDS = 3, 0.05


def milliseconds(run: Callable[[], object]) -> float:
    def timed(count: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            run()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    timed(3)
    count = math.ceil(SECONDS / timed(2))
    return 1000 * statistics.median(timed(count) for _ in range(ROUNDS))


def allow_tf32(precision: str) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


@torch.no_grad()
def torch_times(peer: TorchNet, images: torch.Tensor, precision: str) -> Iterator[float]:
    allow_tf32(precision)
    for order in (torch.contiguous_format, torch.channels_last):
        net = copy.deepcopy(peer).to(TYPES[precision], memory_format=order)
        x = images.to(TYPES[precision], memory_format=order)
        yield milliseconds(lambda net=net, x=x: net(x))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            net(x)
        yield milliseconds(graph.replay)


def report(case: str, batch: int, ours: float, theirs: float, error: float) -> None:
    rate = 1000 * batch / ours
    print(
        f"{case:<26}{batch:>6}{ours:>12.3f}{theirs:>12.3f}{theirs / ours:>9.2f}x{rate:>11.0f}{error:>8.0e}", flush=True
    )


def infer(name: str, precisions: list[str], batches: list[int], folder: Path) -> None:
    model = MODELS[name]
    definition, files = model(), write_model(model, 1, folder)
    scores = definition.layer.pop().bottom[0]
    peer = TorchNet(definition, caffe.Net(*files, caffe.TEST), training=False).cuda()
    for batch in batches:
        images = torch.randn(batch, *model.image).cuda()
        allow_tf32("fp32")
        with torch.no_grad():
            expected = peer(images)
        for precision in precisions:
            net = demitasse.compile(*files, device="cuda", precision=precision, outputs=[scores])
            error = float((torch.from_dlpack(net(images)[scores]) - expected).abs().max() / expected.abs().max())
            ours = milliseconds(lambda net=net, images=images: net(images))
            report(f"{name} {precision}", batch, ours, min(torch_times(peer, images, precision)), error)


def train(name: str, batch: int, folder: Path) -> None:
    """Eager PyTorch only. Both read the loss after every step; "error" compares the first losses."""
    model, random = MODELS[name], np.random.default_rng(0)
    settings = caffe_pb2.SolverParameter(
        net_param=model(batch, train=True), base_lr=1e-5, lr_policy="fixed", momentum=0.9, weight_decay=5e-4
    )
    (folder / "solver.prototxt").write_text(str(settings))
    solver = demitasse.Solver(folder / "solver.prototxt", device="cuda")
    images, labels = random.standard_normal((batch, *model.image), np.float32), random.integers(10, size=batch)
    peer = TorchNet(settings.net_param, solver.net, training=True).cuda()
    allow_tf32("fp32")
    step = training_step(peer, settings, torch.tensor(images).cuda(), torch.tensor(labels).cuda())
    error = abs(solver.step(data=images, label=labels) / step() - 1)
    report(f"{name} training", batch, milliseconds(solver.step), milliseconds(step), error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", metavar="NET", help=", ".join(MODELS))
    parser.add_argument("--precisions", default="fp32,fp16")
    parser.add_argument("--batches", default="1,128")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'':<26}{'batch':>6}{'ours, ms':>12}{'PyTorch':>12}{'speed-up':>10}{'images/s':>11}{'error':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.nets or NETS:
            infer(name, arguments.precisions.split(","), [*map(int, arguments.batches.split(","))], Path(folder))
        for name in arguments.nets or TRAINED:
            if name in TRAINED:
                train(name, TRAINED[name], Path(folder))


if __name__ == "__main__":
    main()
