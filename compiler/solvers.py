"""The six solvers' update rules, as operations."""

from collections.abc import Callable
from dataclasses import dataclass

from demitasse.ir.build import sqrt
from demitasse.ir.value import Value
from demitasse.protos.schema import Message

# (settings, rate, gradient, *history) to (what is subtracted from the weights, *new history)
Rule = Callable[..., tuple[Value, ...]]


def sgd(p: Message, rate: Value, g: Value, velocity: Value) -> tuple[Value, ...]:
    velocity = g * rate + velocity * p.momentum
    return velocity, velocity


def nesterov(p: Message, rate: Value, g: Value, before: Value) -> tuple[Value, ...]:
    velocity = g * rate + before * p.momentum
    return velocity * (1 + p.momentum) - before * p.momentum, velocity


def adagrad(p: Message, rate: Value, g: Value, squares: Value) -> tuple[Value, ...]:
    squares = squares + g * g
    return g / (sqrt(squares) + p.delta) * rate, squares


def rmsprop(p: Message, rate: Value, g: Value, squares: Value) -> tuple[Value, ...]:
    squares = squares * p.rms_decay + g * g * (1 - p.rms_decay)
    return g / (sqrt(squares) + p.delta) * rate, squares


def adadelta(p: Message, rate: Value, g: Value, squares: Value, steps: Value) -> tuple[Value, ...]:
    squares = squares * p.momentum + g * g * (1 - p.momentum)
    step = g * sqrt((steps + p.delta) / (squares + p.delta))
    return step * rate, squares, steps * p.momentum + step * step * (1 - p.momentum)


def adam(p: Message, rate: Value, g: Value, average: Value, squares: Value) -> tuple[Value, ...]:
    """Its bias correction is already in the rate."""
    average = average * p.momentum + g * (1 - p.momentum)
    squares = squares * p.momentum2 + g * g * (1 - p.momentum2)
    return average / (sqrt(squares) + p.delta) * rate, average, squares


@dataclass(frozen=True)
class SolverType:
    rule: Rule
    histories: int = 1  # arrays kept for each parameter
    takes_momentum: bool = True
    update_is_history: bool = False  # so it need not be stored again


SOLVER_TYPES = {
    "SGD": SolverType(sgd, update_is_history=True),
    "Nesterov": SolverType(nesterov),
    "AdaGrad": SolverType(adagrad, takes_momentum=False),
    "RMSProp": SolverType(rmsprop, takes_momentum=False),
    "AdaDelta": SolverType(adadelta, histories=2),
    "Adam": SolverType(adam, histories=2),
}
