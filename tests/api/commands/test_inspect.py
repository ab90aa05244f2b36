"""`inspect --fit`, and `inspect` on a solver."""

import json
import random
import re

import pytest

import demitasse
from demitasse.commands.fitting import byte_count, largest_batch
from demitasse.commands.main import main
from helpers import SMALL_NET, fully_connected, inputs, layer, memory_faults, normal, python, write

SOLVER = 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" '
LAYERS = fully_connected("x", "hidden", 5) + fully_connected("hidden", "fc", 2) + layer("EuclideanLoss", "fc y", "loss")
REGRESSION = inputs(x=(4, 3), y=(4, 2)) + LAYERS
LSTM = layer("LSTM", "x cont", "h", "recurrent_param { num_output: 4 }")


@pytest.fixture
def inspect(folder, capsys):
    def run(*words, status=0):
        assert main(["inspect", *map(str, words)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_sizes():
    sizes = {"2GB": 2 * 10**9, "1.5 GiB": 3 * 2**29, "500m": 5 * 10**8, ".5kb": 500, "4096": 4096, "7B": 7}
    assert {text: byte_count(text) for text in sizes} == sizes


@pytest.mark.parametrize("seed", range(40))
def test_the_search_agrees_with_trying_every_batch(seed):
    chance, tries = random.Random(seed), []
    fixed, each, stair, power = chance.randrange(9999), chance.randint(1, 99), chance.randint(1, 64), seed % 2 + 1
    most, budget = chance.randint(8, 2000), chance.randrange(10 ** chance.randint(4, 6))

    def need(batch):
        return fixed + each * batch + (batch // stair * stair) ** power

    def planned(batch):
        tries.append(batch)
        if batch > most:
            raise demitasse.Error("too large")
        return need(batch)

    fit = largest_batch(planned, budget, chance.randint(1, 8))
    assert fit.batch == sum(need(batch) <= budget for batch in range(1, most + 1))
    assert str(fit.next_need) == ("too large" if fit.batch == most else str(need(fit.batch + 1)))
    assert len(tries) < 30


@pytest.mark.parametrize(
    ("text", "path", "shapes"),
    [
        (SMALL_NET, "net.prototxt", ["data={}x3x8x8"]),
        (REGRESSION, "solver.prototxt", ["x={}x3", "y={}x2"]),
        (inputs(x=(2, 9), k=(9,)) + layer("Bias", "x k"), "net.prototxt", ["x={}x9", "k=9"]),
        (inputs(x=(3, 2, 5), cont=(3, 2)) + LSTM, "net.prototxt", ["x=3x{}x5", "cont=3x{}"]),
    ],
    ids=["net", "solver", "an input with no batch", "recurrent"],
)
def test_the_batch_fits_and_the_next_does_not(inspect, text, path, shapes):
    write("net.prototxt", text)
    write("solver.prototxt", SOLVER)
    answer = inspect(path, "--fit", "1MB")
    batch = int(answer.split()[1])
    assert re.findall(r'input "(\w+)" (\S+)', answer) == [tuple(shape.format(batch).split("=")) for shape in shapes]
    fitting, beyond = (
        json.loads(inspect(path, "--json", *(f"--shape={shape.format(n)}" for shape in shapes)))["total_bytes"]
        for n in (batch, batch + 1)
    )
    assert fitting <= 10**6 < beyond
    assert f"{fitting:,}" in answer and f"{beyond:,}" in answer


def test_a_plan_file_is_read_and_never_loaded(folder):
    write("net.prototxt", inputs(x=(2, 250)) + layer("AbsVal"))
    write("train.prototxt", REGRESSION)
    write("solver.prototxt", SOLVER.replace("net.", "train."))
    demitasse.compile("net.prototxt").save("net.plan")
    script = """
import _cffi_backend, ctypes, numpy, subprocess, sys
_cffi_backend.load_library = ctypes.CDLL = subprocess.run = None
from demitasse.commands.main import main
for path in ("net.plan", "solver.prototxt"):
    assert main(["inspect", path, "--fit", "1MB"]) == main(["inspect", path, "--html", "a.html"]) == 0
"""
    done = python("-c", script)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("batch 500 fits: it needs 1,000,000 of")  # 250 floats in and 250 out


def test_a_gpu_counts_elements_in_32_bits(inspect):
    write("net.prototxt", inputs(x=(1, 2**19)) + layer("AbsVal"))
    answer = inspect("net.prototxt", "--fit=80GB", "--target=sm_90")
    assert re.match(r"batch 4094 fits.*batch 4095 is refused: .*that a GPU can take", answer, re.S)


def test_a_net_that_fixes_its_batch(inspect):
    write("net.prototxt", inputs(x=(2, 6)) + layer("Reshape", settings="reshape_param { shape { dim: [3, 4] } }"))
    assert re.match(r"batch 2 fits.*batch 3 is refused: .*Reshape", inspect("net.prototxt", "--fit=1GB"), re.S)


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("net.prototxt --fit 10", "no batch fits in 10 bytes; batch 1 needs"),
        ("net.prototxt --fit plenty", "such as 2GB"),
        ("made.prototxt --fit 1GB", "no input with a batch"),
        ("frames.prototxt --fit 1GB", "cannot tell which axes are the batch"),
        ("net.prototxt --html net.prototxt", "also an input"),
        ("solver.prototxt --html net.prototxt", "also an input"),
        ("solver.prototxt --html solver.prototxt", "also an input"),
        ("solver.prototxt --outputs fc", "this is a solver"),
    ],
)
def test_refusals(inspect, folder, words, part):
    write("net.prototxt", REGRESSION)
    write("solver.prototxt", SOLVER)
    write("made.prototxt", layer("Parameter", "", "x", "parameter_param { shape { dim: 2 } }"))
    marks = layer("Reshape", "flat", "cont", "reshape_param { shape { dim: [3, -1] } }")
    write("frames.prototxt", inputs(x=(3, 2, 5), flat=(6,)) + marks + LSTM)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert part in inspect(*words.split(), status=1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


# Copies of each parameter: itself, its histories, and a diff where the history is not the update or gradients add up.
@pytest.mark.parametrize(("settings", "copies"), [("momentum: 0.9", 2), ('type: "Adam"', 4), ("iter_size: 2", 3)])
def test_a_training_step_counted_by_hand(inspect, settings, copies):
    write("net.prototxt", REGRESSION)
    write("solver.prototxt", SOLVER + settings)
    plan = json.loads(inspect("solver.prototxt", "--json"))
    assert memory_faults(plan) == []
    assert plan["state_bytes"] == 4 * (copies * (5 * 3 + 5 + 2 * 5 + 2) + 1)  # and the rate
    assert plan["unplanned_bytes"] == 4 * (4 * (3 + 2 + 5 + 2) + 1 + 4 * (5 + 2))  # blobs, and the diffs of two


def test_it_is_the_plan_that_the_solver_runs(inspect, monkeypatch):
    write("net.prototxt", REGRESSION)
    write("solver.prototxt", SOLVER)
    shown, solver, built = json.loads(inspect("solver.prototxt", "--json")), demitasse.Solver("solver.prototxt"), []
    compiler = type(solver._engine.compiler)
    build = compiler.build
    monkeypatch.setattr(compiler, "build", lambda self, plans: built.extend(plans) or build(self, plans))
    solver.step(x=normal(4, 3), y=normal(4, 2))
    assert [(step.algorithm, list(step.layers)) for step in built[-1].main.steps] == [
        (step["algorithm"], step["layers"]) for step in shown["kernels"]
    ]
    assert solver.memory.as_dict() == shown


def test_shapes_stand_in_for_a_missing_database(inspect):
    source = layer("Data", "", "x y", 'data_param { source: "absent" batch_size: 4 backend: LMDB }')
    write("net.prototxt", '# net: "a comment"\n' + source + LAYERS)
    write("solver.prototxt", SOLVER)
    for path, program in [("solver.prototxt", "training step"), ("net.prototxt", "forward pass")]:
        assert "no such database" in inspect(path, status=1)
        plan = json.loads(inspect(path, "--json", "--shape=x=7,3", "--shape=y=7,2"))
        assert (plan["program"], plan["inputs"]) == (program, {"x": [7, 3], "y": [7, 2]})
