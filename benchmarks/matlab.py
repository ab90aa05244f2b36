"""Time `net.forward` through +caffe in Octave, beside the same call in Python: python benchmarks/matlab.py"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

import numpy as np

from demitasse import caffe, models

CASES = [("lenet", 1, 500), ("resnet50", 1, 20), ("resnet50", 16, 5), ("mobilenet_v1", 64, 5)]  # net, batch, calls
SCRIPT = """
net = caffe.Net('net.prototxt', 'test');
x = rand(net.blobs('data').shape, 'single');
for i = 1:{calls} + 1, tic; net.forward({{x}}); seconds(i) = toc; end
disp(median(seconds(2:end)));
"""


def in_python(prototxt: Path, calls: int) -> float:
    net = caffe.Net(prototxt, caffe.TEST)
    x = np.random.default_rng(0).random(net.blobs["data"].shape, np.float32)
    return median(timeit.repeat(lambda: net.forward(data=x), number=1, repeat=calls + 1)[1:])


def main() -> None:
    setup = subprocess.check_output([sys.executable, "-m", "demitasse", "matlab"], text=True)
    print(f"{'net':14}{'batch':>6}{'Python ms':>11}{'Octave ms':>11}")
    for name, batch, calls in CASES:
        with tempfile.TemporaryDirectory() as folder:
            prototxt = Path(folder, "net.prototxt")
            prototxt.write_text(str(models.MODELS[name](batch)))
            python = in_python(prototxt, calls)
            command = ["octave-cli", "--norc", "--no-history", "--eval", setup + SCRIPT.format(calls=calls)]
            octave = float(subprocess.check_output(command, cwd=folder))
        print(f"{name:14}{batch:6}{1e3 * python:11.2f}{1e3 * octave:11.2f}", flush=True)


if __name__ == "__main__":
    main()
