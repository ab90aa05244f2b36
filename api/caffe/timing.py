"""Timing a net's passes, whole, by layer and by kernel."""

import time
from collections import defaultdict
from dataclasses import dataclass

from demitasse.caffe.engine import Engine
from demitasse.caffe.profile import KernelTime, time_kernels
from demitasse.compiler.training import Training
from demitasse.protos.schema import message_class


@dataclass(frozen=True)
class Timing:
    """In seconds per pass."""

    whole: float
    layers: defaultdict[str, float]
    kernels: list[KernelTime]  # none for a net with Python layers


def time_passes(engine: Engine, count: int, backward: bool) -> Timing:
    """Of forward passes, or of forward and backward ones together."""
    net, layers = engine.compiler.net, defaultdict[str, float](float)
    training = Training(net, engine.compiler.parameters, message_class("caffe.SolverParameter")())
    program = training.accumulate if backward else engine.forward_pass
    last = 0.0

    def lap(position: int) -> None:
        nonlocal last
        layers[net.layers[position].proto.name] += (time.perf_counter() - last) / count
        last = time.perf_counter()

    def run(times: int) -> float:
        nonlocal last
        started = time.perf_counter()
        for _ in range(times):
            last = time.perf_counter()
            if not engine.run(program):  # Python layers keep the net on the open program
                engine.forward(observer=lap)
                if backward:
                    engine.backward(observer=lap)
        for session in engine.sessions(program):
            session.executor.finish()
        return (time.perf_counter() - started) / times

    run(1)
    layers.clear()
    whole = run(count)
    kernels = [row for session in engine.sessions(program) for row in time_kernels(session, lambda: run(1), count)]
    for kernel in kernels:
        layers[kernel.layers[0] if kernel.layers else ""] += kernel.seconds
    return Timing(whole, layers, kernels)
