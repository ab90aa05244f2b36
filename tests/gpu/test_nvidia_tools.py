"""What can be checked against NVIDIA's compiler and the real CuPy without a GPU."""

import inspect
import re
from operator import attrgetter

import numpy as np
import pytest
from training import DEEP

import demitasse
import emulator
from demitasse.codegen.nvrtc import Nvrtc
from demitasse.commands.main import main
from demitasse.runtime.plan_file import read_plan
from helpers import ROOT, SMALL_NET, model, python, refused, write

real_cupy = pytest.importorskip("cupy", reason="the `cuda` extra is not installed")


def test_compiling_needs_no_gpu(folder):
    files = model(folder, SMALL_NET)
    assert main(["compile", "net.prototxt", "-w", "net.caffemodel", "--device", "cuda", "--target", "sm_90"]) == 0
    stored = read_plan("net.plan")
    assert all(library.startswith(b"\x7fELF") for library in stored.plan.libraries)
    assert any(np.isin(files.weights["conv"][0], array).all() for array in stored.prepared.values())
    with refused("cannot compile for sm_35", "sm_90"):
        files.compile(target="sm_35").save("old.plan")
    with refused("NVRTC failed", "nonsense"):
        Nvrtc("sm_90").build("nonsense;")


def test_a_training_step_compiles_without_spills(folder):
    done = python(ROOT / "scripts" / "check_cuda.py", "--quick", "--train", write("net.prototxt", DEEP))
    assert done.returncode == 0 and done.stdout.endswith("and 0 spill\n"), done.stdout + done.stderr


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_tensor_core_kernels_compile(folder, precision):
    sources = demitasse.compile(write("net.prototxt", SMALL_NET), target="sm_80", precision=precision).plan.sources
    log = Nvrtc("sm_80").build_with_log(next(source for source in sources if "mma.sync" in source))[1]
    assert " 0 bytes spill stores" in log


def argument_names(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Cython puts the signature, with C types, on the docstring's first line
        return re.findall(r"(\w+)(?:=[^,]*)?[,)]", function.__doc__.splitlines()[0])


def test_the_stand_in_has_the_real_names_and_arguments():
    stand_in = emulator.cupy
    paths = [f"cuda.{name}" for name in vars(stand_in.cuda)] + [f"cuda.runtime.{n}" for n in vars(stand_in.runtime)]
    pairs = [(attrgetter(path)(stand_in), attrgetter(path)(real_cupy)) for path in paths]
    for path in ("cuda.Event", "cuda.Stream", "cuda.Graph", "RawModule", "ndarray"):
        ours, real = getattr(stand_in, path.removeprefix("cuda.")), attrgetter(path)(real_cupy)
        pairs += [(method, getattr(real, name)) for name, method in vars(ours).items() if not name.startswith("_")]
    functions = [(ours, real) for ours, real in pairs if inspect.isfunction(ours)]
    assert len(functions) > 10
    for ours, real in functions:
        used = list(inspect.signature(ours).parameters)
        assert used == [name for name in argument_names(real) if name in used], real
