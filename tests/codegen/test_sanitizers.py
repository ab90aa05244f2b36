"""A slice of the runs in docs/reliability.md, and proof that the sanitizers would speak up."""

import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, ("gcc", "setarch"))), reason="needs Linux and GCC"
)

# It trains a small net, and then runs one whose kernel has some text replaced.
PROGRAM = """
import sys
import demitasse
from demitasse.codegen.toolchain import Toolchain
from helpers import inputs, layer, normal, write
from poison import poisoned_allocations

x, build = normal(2, 3, 45, 45), Toolchain.build
filters = "convolution_param { num_output: 5 kernel_size: 2 } loss_weight: 1"
with poisoned_allocations():
    write("net.prototxt", inputs(x=x.shape) + layer("Convolution", settings=filters))
    solver = write("solver.prototxt", 'net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed"')
    demitasse.Solver(solver, threads=3).step(30, x=x)
    print("clean", flush=True)

    Toolchain.build = lambda self, source: build(self, source.replace(*sys.argv[1:]))
    net = demitasse.compile(write("net.prototxt", inputs(x=x.shape) + layer("AbsVal")), threads=3)
    for _ in range(10_000):
        net(x=x)
"""


@pytest.mark.parametrize(
    ("sanitizer", "right", "wrong", "complaint"),
    [
        ("address", "j + V <= end", "j <= end", "AddressSanitizer"),
        ("thread", "idx j = chunk", "a->out_y0[0] = 0; idx j = chunk", "ThreadSanitizer: data race"),
    ],
)
def test_training_is_clean_and_a_spoilt_kernel_is_not(folder, sanitizer, right, wrong, complaint):
    settings = {"PYTHONPATH": ROOT / "tests", "DEMITASSE_CACHE": folder, "DEMITASSE_TUNING": "force"}
    command = [ROOT / "scripts" / "sanitize", sanitizer, sys.executable, "-c", PROGRAM, right, wrong]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300)
    assert done.stdout == "clean\n", done.stderr
    assert complaint in done.stderr
