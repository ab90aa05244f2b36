"""One random net, compiled one way, against the float64 evaluator and perhaps against Caffe.

Results must agree to `TOLERANCE` of their largest value. Some data cannot: a ReLU's input within rounding of 0 changes
a gradient outright. So after a difference the evaluator is run with float32's errors put in. If its own results then
move as far, new data is drawn. Otherwise it is a fault.
"""

import os
import random
import re
from dataclasses import dataclass
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from random_cases import random_case
from random_nets import other_shapes

import demitasse
from demitasse.compiler.solvers import SOLVER_TYPES
from demitasse.compiler.training import RATE, history_name
from demitasse.ir import evaluate as evaluator
from demitasse.ir import ops
from demitasse.runtime.rates import bias_correction
from helpers import lowered, memory_faults, model, refused, write

TOLERANCE = 1e-4
_DRAWS = 4
_PRODUCT_ERROR = 1e-5  # of a result's root mean square: about Winograd's
_SUM_ERROR = 1e-6  # of the terms'


class Inconclusive(Exception):
    """Rounding decides this net's results on all the data that was tried."""


@dataclass(frozen=True)
class Settings:
    target: str
    threads: int
    tuning: str
    dynamic: bool
    stock: bool
    route: str  # by which a solver's step is taken

    @classmethod
    def of(cls, seed, targets):
        pick = random.Random(f"settings {seed}").choice
        return cls(
            pick(targets),
            pick((1, 2, 3, 7)),
            pick(("force", "auto")),
            pick((False, False, True)),
            seed % 3 == 0,
            pick((*["fused"] * 8, "in halves", "layer by layer")),
        )


def _rounded(graph, sources, seed):
    """The evaluator's results with errors like float32's. Seeds 2k and 2k + 1 have opposite errors."""
    generator, exact = np.random.default_rng(seed // 2), evaluator._compute

    def compute(value, operands, size):
        result = np.asarray(exact(value, operands, size), np.float64)
        error = 0
        if isinstance(value.op, ops.Conv | ops.Deconv | ops.Matmul | ops.ConvFilters) and result.size:
            terms = np.sqrt(exact(value, [operand**2 for operand in operands], size).mean())
            error = _PRODUCT_ERROR * terms
        elif isinstance(value.op, ops.Reduce) and value.op.function == "sum" and (operands[0] % 1).any():
            error = _SUM_ERROR * np.sqrt(exact(value, [operands[0] ** 2], size))
        return np.float32(result + (-1) ** seed * error * generator.standard_normal(result.shape))

    with patch.object(evaluator, "_compute", compute):
        return evaluator.evaluate(graph, sources)


def _summed_in_order(graph, sources):
    """The evaluator's results with a loss's terms added one by one in float32, as Caffe adds them."""
    exact = evaluator._compute

    def compute(value, operands, size):
        result = exact(value, operands, size)
        if isinstance(value.op, ops.Reduce) and value.op.function == "sum" and result.size == 1:
            return np.cumsum(np.r_[0, operands[0].ravel()], dtype=np.float32)[-1].reshape(result.shape)
        return result

    with patch.object(evaluator, "_compute", compute):
        return evaluator.evaluate(graph, sources)


def _distance(a, b):
    if a.size != b.size:
        return np.inf
    return np.nan_to_num(np.abs(np.ravel(a) - np.ravel(b)).max(initial=0), nan=np.inf, posinf=np.inf)


def agrees(graph, sources, actual, caffe=None):
    """False if rounding explains a difference. If nothing does, it fails."""
    exact = evaluator.evaluate(graph, sources)
    if not all(np.abs(array).max(initial=0) < 1e18 for array in exact.values()):
        return False
    rounded = cache(lambda: [_rounded(graph, sources, seed) for seed in range(8)])
    for oracle, expected in ("the evaluator", exact), ("Caffe", caffe or {}):
        for name in expected.keys() & actual.keys():
            error, scale = _distance(actual[name], expected[name]), np.abs(exact[name]).max(initial=0)
            if error <= TOLERANCE * scale + np.finfo(np.float32).tiny:
                assert actual[name].shape == exact[name].shape, name
                continue
            inexact = [*rounded(), _summed_in_order(graph, sources)] if expected is caffe else rounded()
            spread = max(_distance(each[name], exact[name]) for each in inexact)
            complaint = (
                f"{name} is {error:.3g} from {oracle}, in values to {scale:.3g} that rounding moves {spread:.3g}"
            )
            assert error <= 10 * spread, complaint
            if scale > 1e-6 * spread:  # otherwise it is 0 but for rounding, as is a bias's gradient before BatchNorm
                return False
    return True


def _on_some_data(attempt):
    if not any(attempt() for _ in range(_DRAWS)):
        raise Inconclusive


class Trial:
    """`caffe` is called with a net or solver file, weights and data, and returns arrays by name."""

    def __init__(self, seed, settings, folder, caffe=None):
        self.seed, self.settings, self.folder, self.caffe = seed, settings, folder, caffe
        self.case, self.generator = random_case(seed, folder, settings.stock), np.random.default_rng(seed)
        self._environment = patch.dict(os.environ, DEMITASSE_TUNING=settings.tuning, DEMITASSE_TARGET=settings.target)

    @property
    def layer_types(self):
        return set(re.findall(r'type: "(\w+)"', self.case.deploy))

    def forward(self, runner=None):
        """`runner` turns the compiled net into the function to check, if that is not the net itself."""
        files, settings = model(self.folder, self.case.deploy, self.seed), self.settings
        declared, parameters = lowered(files.prototxt)
        weights = {k: w for s in parameters.slots for k, w in zip(s.keys, files.weights[s.layer], strict=True)}

        def attempt(shapes, graph, caffe=None):
            arrays = self.case.data(self.generator, shapes)
            state = {value.op.name: np.zeros(value.shape) for value in graph if isinstance(value.op, ops.State)}
            actual = run(**arrays)
            assert sorted(actual) == sorted(declared.outputs)
            return agrees(graph, state | weights | arrays, actual, caffe and caffe(files.prototxt, files, arrays))

        with self._environment:
            net = files.compile(threads=settings.threads, dynamic=settings.dynamic)
            run = runner(net) if runner else net
            _on_some_data(partial(attempt, declared.inputs, declared.graph, self.caffe))
            assert memory_faults(net.memory.as_dict()) == []
            if len(declared.inputs) > 1 or runner:
                return
            # A larger image's mask would not fit, and after a Permute the batch may be a side of the image.
            variations = (
                int("Permute" not in self.case.deploy) if "upsample_h" in self.case.deploy else 1 + settings.dynamic
            )
            for shape in other_shapes(self.seed, declared.inputs["data"])[:variations]:
                try:
                    graph = lowered(files.prototxt, {"data": shape})[0].graph
                except demitasse.Error:
                    with refused():
                        net(data=np.zeros(shape, np.float32))
                else:
                    _on_some_data(partial(attempt, {"data": shape}, graph))

    def _solver_file(self, net):
        pick = random.Random(f"solver {self.seed}").choice
        kind = pick((*["SGD"] * 5, *SOLVER_TYPES))
        settings = f'net: "{net}" type: "{kind}" base_lr: 0.25 lr_policy: "fixed" random_seed: 1 delta: 1 '
        settings += "momentum: 0.5 " * SOLVER_TYPES[kind].takes_momentum + pick((*[""] * 7, "clip_gradients: 2 "))
        return write(self.folder / "solver.prototxt", settings + pick(("", "weight_decay: 0.01")))

    def step(self):
        """Forward, backward and an update, which is compared itself and so cannot hide behind the weights.

        Returns False if the net has nothing to learn.
        """
        files, route = model(self.folder, self.case.train, self.seed), self.settings.route
        solver_file = self._solver_file(files.prototxt)

        def attempt():
            solver.iter = 0
            net.copy_from(files.caffemodel)
            for key in training.learned:
                for index in range(SOLVER_TYPES[solver.param.type].histories):
                    shape = training.parameters.by_key[key].shape
                    history = np.zeros(shape) if self.caffe else 0.01 * self.generator.random(shape)
                    kept.sized(history_name(key, index), shape).array[...] = history
            arrays = self.case.data(self.generator, self.case.shapes)
            state = {v.op.name: np.zeros(v.shape) for v in graph if isinstance(v.op, ops.State)}
            before = state | {name: memory.read().copy() for name, memory in kept.memories.items()} | arrays
            before[RATE] = solver.param.base_lr * bias_correction(solver.param, 0)
            if route == "layer by layer":
                net.clear_param_diffs()
                net.forward(**arrays)
                net.backward()
                solver.apply_update()
            else:
                solver.step(**arrays)
            actual = {name: net.blobs[name].data.copy() for name in net.outputs}
            actual |= {name: kept.memories[name].read().copy() for name in assigned}
            caffe = self.caffe and self.caffe(solver_file, files, arrays)
            if caffe:
                caffe |= {training.update_name(key): caffe[f"{key} update"] for key in training.learned}
            return agrees(graph, before, actual, caffe)

        with self._environment:
            solver = demitasse.Solver(solver_file, threads=self.settings.threads)
            net, kept, training = solver.net, solver._arrays, solver._training
            if not training.learned:
                return False
            if route == "in halves":
                solver.add_callback(lambda: None)
            graph = training.step(net.outputs, self.case.shapes).graph
            assigned = [result.inputs[0].op.name for result in graph.results if isinstance(result.op, ops.Assign)]
            _on_some_data(attempt)
        return True
