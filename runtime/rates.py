"""Caffe's learning rate policies."""

import math
from collections.abc import Callable

from demitasse.protos.schema import Message

# (settings, iteration, steps taken) to the factor on base_lr
POLICIES: dict[str, Callable[[Message, int, int], float]] = {
    "fixed": lambda p, iteration, steps: 1,
    "step": lambda p, iteration, steps: math.pow(p.gamma, steps),
    "exp": lambda p, iteration, steps: math.pow(p.gamma, iteration),
    "inv": lambda p, iteration, steps: math.pow(1 + p.gamma * iteration, -p.power),
    "multistep": lambda p, iteration, steps: math.pow(p.gamma, steps),
    "poly": lambda p, iteration, steps: math.pow(1 - iteration / p.max_iter, p.power),
    "sigmoid": lambda p, iteration, steps: 1 / (1 + math.exp(min(-p.gamma * (iteration - p.stepsize), 700))),
}


def steps_taken(p: Message, iteration: int, before: int) -> int:
    """How often the rate has dropped. Multistep moves at most one step an iteration."""
    if p.lr_policy == "step":
        return int(iteration // p.stepsize)
    if p.lr_policy == "multistep" and before < len(p.stepvalue) and iteration >= p.stepvalue[before]:
        return before + 1
    return before


def learning_rate(p: Message, iteration: int, steps: int) -> float:
    """NaN where the policy has no value, as for `poly` past max_iter."""
    try:
        return float(p.base_lr * POLICIES[p.lr_policy](p, iteration, steps))
    except (ArithmeticError, ValueError):
        return math.nan


def bias_correction(p: Message, iteration: int) -> float:
    """Adam's further factor on the rate."""
    if p.type != "Adam":
        return 1
    return math.sqrt(1 - math.pow(p.momentum2, iteration + 1)) / (1 - math.pow(p.momentum, iteration + 1))
