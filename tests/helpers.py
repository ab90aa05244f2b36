"""What many tests share: writing nets and weights, reference results, and small graphs."""

import re
import runpy
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import demitasse
from demitasse.codegen.targets import TARGETS, Target
from demitasse.compiler.definition import define
from demitasse.compiler.lowering import lower
from demitasse.compiler.parameters import Parameters
from demitasse.ir import ops
from demitasse.ir.evaluate import evaluate
from demitasse.ir.graph import Graph
from demitasse.ir.text import graph_text
from demitasse.protos.schema import message_class
from demitasse.protos.text import read_net
from demitasse.runtime import machine
from demitasse.support.sizes import hints

ROOT = Path(__file__).parent.parent
memory_faults = runpy.run_path(str(ROOT / "scripts" / "check_memory.py"))["faults"]

# Nets and weights


def layer(kind, bottoms="x", tops="y", settings="", name=None):
    """One line of prototxt. Blob names are separated by spaces; the layer is named after its first top."""
    blobs = [f'{role}: "{blob}"' for role, names in (("bottom", bottoms), ("top", tops)) for blob in names.split()]
    return f'layer {{ name: "{name or (tops.split() or [kind])[0]}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def inputs(**shapes):
    """One line for each input."""
    return "".join(
        layer("Input", "", name, f"input_param {{ shape {{ dim: {list(shape)} }} }}") for name, shape in shapes.items()
    )


def conv(bottom, top, outputs, settings="kernel_size: 1", kind="Convolution"):
    return layer(kind, bottom, top, f"convolution_param {{ num_output: {outputs} {settings} }}")


def pool(bottom, top, settings):
    return layer("Pooling", bottom, top, f"pooling_param {{ {settings} }}")


def fully_connected(bottom, top, outputs, settings=""):
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ num_output: {outputs} {settings} }}")


SMALL_NET = (
    inputs(data=(2, 3, 8, 8))
    + conv("data", "conv", 4, "kernel_size: 3")
    + layer("ReLU", "conv", "conv", name="relu")
    + pool("conv", "pool", "pool: MAX kernel_size: 2 stride: 2")
    + conv("pool", "score", 5)
    + layer("Softmax", "score", "prob")
)
SSD_HEADS = inputs(image=(1, 3, 16, 16)) + "".join(
    conv("image", name, outputs, "kernel_size: 4 stride: 4")
    + layer("Permute", name, f"{name}_last", "permute_param { order: [0, 2, 3, 1] }")
    + layer("Flatten", f"{name}_last", f"{name}_flat")
    for name, outputs in (("loc", 12), ("conf", 9))
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def write(path, contents):
    Path(path).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def caffemodel(weights):
    """The bytes of a weight file, from each layer's list of arrays."""
    net = message_class("caffe.NetParameter")()
    for name, arrays in weights.items():
        blobs = [{"shape": {"dim": np.shape(array)}, "data": np.ravel(array).tolist()} for array in arrays]
        net.layer.add(name=name, blobs=blobs)
    return net.SerializeToString()


def lowered(prototxt, shapes=None, outputs=None):
    """A net's graph before any pass, and its parameters."""
    net, parameters = define(read_net(prototxt)), Parameters()
    declared = lower(net, parameters, net.input_shapes({}), outputs or net.results)  # this shapes the weights
    return lower(net, parameters, shapes, outputs or net.results) if shapes else declared, parameters


@dataclass
class Model:
    prototxt: Path
    caffemodel: Path
    weights: dict  # each layer's list of arrays

    def compile(self, **options):
        return demitasse.compile(self.prototxt, self.caffemodel if self.weights else None, **options)

    def expected(self, arrays, outputs=None):
        """What the float64 evaluator gives for the unoptimised graph."""
        net, parameters = lowered(self.prototxt, {name: array.shape for name, array in arrays.items()}, outputs)
        named = {
            key: array
            for slots in parameters.slots
            for key, array in zip(slots.keys, self.weights[slots.layer], strict=True)
        }
        state = {value.op.name: np.zeros(value.shape) for value in net.graph if isinstance(value.op, ops.State)}
        results = evaluate(net.graph, state | named | arrays)
        return {name: result for name, result in results.items() if name not in state}

    def check(self, net, **arrays):
        assert_close(net(**arrays), self.expected(arrays))


def model(folder, text, seed=0):
    """Write a net, and random weights for it that keep its blobs near 1."""
    prototxt = write(folder / "net.prototxt", text)
    kinds = {proto.name: proto.type for proto in read_net(prototxt).net.layer}
    generator, weights = np.random.default_rng(seed), {}
    for slots in lowered(prototxt)[1].slots:
        arrays = [generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:])) for shape in slots.shapes]
        if kinds[slots.layer] in ("BatchNorm", "BN"):
            arrays[1:] = (abs(array) + 0.5 for array in arrays[1:])
        weights[slots.layer] = [np.asarray(array, np.float32) for array in arrays]
    return Model(prototxt, write(folder / "net.caffemodel", caffemodel(weights)), weights)


# Checks


def assert_close(actual, expected, tolerance=1e-4):
    """Arrays, or dicts of them, have the same shapes and differ by at most `tolerance` of the largest value."""
    if not isinstance(expected, dict):
        actual, expected = {"result": actual}, {"result": expected}
    assert sorted(actual) == sorted(expected)
    for name, wanted in expected.items():
        assert np.shape(actual[name]) == np.shape(wanted), name
        scale = np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(actual[name], wanted, 0, tolerance * scale, equal_nan=False, err_msg=name)


@contextmanager
def refused(*parts):
    """The block raises demitasse.Error, with all of these in its message."""
    with pytest.raises(demitasse.Error) as caught:
        yield
    for part in parts:
        assert part in str(caught.value)


def python(*arguments, env=None):
    """Run a new interpreter to its end."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def call(*words, status=0):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def outputs_of(command, arrays, names):
    """What an exported library's `main` writes, in the shapes that it prints."""
    for number, array in enumerate(arrays):
        array.tofile(f"in{number}.raw")
    results = [f"out{number}.raw" for number in range(len(names))]
    lines = call(*command, *(f"in{number}.raw" for number in range(len(arrays))), *results).splitlines()
    shapes = [[*map(int, re.findall(r"\d+", line.rpartition(":")[2]))] for line in lines[-len(names) :]]
    found = zip(names, results, shapes, strict=True)
    return {name: np.fromfile(path, np.float32).reshape(shape) for name, path, shape in found}


# Targets


def use_target(name, monkeypatch):
    """Skip unless this machine runs it. "wide" has AVX-512's tiles and vectors, in whatever instructions there are."""
    if name == "wide":
        features = tuple(feature for feature in ("avx2", "fma") if feature in machine.features())
        monkeypatch.setitem(TARGETS, name, Target(name, machine.architecture(), 16, 32, features, {}, 1024 * 1024))
    elif name != "native":
        target = TARGETS[name]
        if target.machine != machine.architecture() or not machine.features().issuperset(target.features):
            pytest.skip(f"this machine cannot run {name}")
    return name


# Graphs


def given(name, *shape):
    return ops.Input(shape, name)()


def parameter(name, *shape):
    return ops.Parameter(shape, name)()


def graph(**outputs):
    return Graph(ops.Output(name)(value) for name, value in outputs.items())


def windows(*settings, **named):
    """The same window on two axes."""
    return (ops.Window(*settings, **named),) * 2


def assert_text(actual, expected):
    actual.verify()
    assert graph_text(actual) == dedent(expected).strip()


def random_sources(of):
    sources = [value for value in of if isinstance(value.op, ops.Source)]
    return {value.op.name: normal(*hints(value.shape), seed=seed) for seed, value in enumerate(sources)}


def assert_same_values(before, after):
    after.verify()
    sources = random_sources(before)
    assert_close(evaluate(after, sources), evaluate(before, sources), 1e-12)


def assert_rewrites(rewrite, before, expected):
    """The pass gives this text, and the same numbers."""
    after = rewrite(before)
    assert_text(after, expected)
    assert_same_values(before, after)


def assert_leaves_alone(rewrite, before):
    assert graph_text(rewrite(before)) == graph_text(before)
