"""When a solver trains, tests, logs and snapshots. How it does each is its subclass's business."""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from demitasse.protos.schema import Message
from demitasse.runtime.log import log
from demitasse.runtime.native import Array
from demitasse.runtime.rates import learning_rate, steps_taken
from demitasse.runtime.team import Team
from demitasse.support.errors import Error


@dataclass(frozen=True)
class Progress:
    """What a callback learns after each iteration."""

    iteration: int  # how many are done
    loss: float  # averaged over `average_loss` iterations
    rate: float


@dataclass(frozen=True)
class Scores:
    """A net's outputs, and the loss weights of those that have one."""

    outputs: Mapping[str, Array]
    weights: Mapping[str, float]

    def lines(self) -> Iterable[str]:
        for name, array in self.outputs.items():
            weight = self.weights.get(name)
            for value in array.reshape(-1).tolist():
                yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")


def average_scores(passes: Iterable[tuple[float, Scores]]) -> tuple[float, Scores]:
    """The mean loss and outputs of several forward passes."""
    total, count, weights = 0.0, 0, dict[str, float]()
    sums: dict[str, Array] = {}
    for loss, scores in passes:
        total, count, weights = total + loss, count + 1, dict(scores.weights)
        for name, array in scores.outputs.items():
            if name in sums and sums[name].shape != array.shape:
                raise Error(f"output {name!r} changes shape from batch to batch, so it has no average; silence it")
            sums[name] = np.add(sums.get(name, 0), array, dtype=np.float64)
    return total / max(count, 1), Scores({name: np.asarray(array / count) for name, array in sums.items()}, weights)


class SolverLoop(ABC):
    def __init__(self, settings: Message, name: str, team: Team) -> None:
        self.param, self.iter, self._name, self._team = settings, 0, name, team
        self.rank, self.ranks = team.rank, team.size
        self.on_step: list[Callable[[Progress], object]] = []
        self.test_scores: list[dict[str, Array]] = [{} for _ in settings.test_iter]  # from each net's latest test
        self._current_step = 0
        self._losses: deque[float] = deque(maxlen=settings.average_loss)
        self._stopping = self._snapshot_wanted = False
        self._snapshot_at: int | None = None
        self._displayed = (0, time.perf_counter())

    @abstractmethod
    def _take_batches(self) -> bool:
        """Whether there is data for another iteration."""

    @abstractmethod
    def _train(self, rate: float, displayed: bool) -> float:
        """One iteration. Returns the ranks' mean loss, and makes no update if that is not finite."""

    @abstractmethod
    def _forward(self, test_net: int | None) -> tuple[float, Scores]:
        """One forward pass of a test net, or of the training net."""

    @abstractmethod
    def _train_scores(self) -> Scores: ...

    @abstractmethod
    def _write_snapshot(self) -> None: ...

    def stop(self) -> None:
        """End `solve` or `step` after the current iteration. Safe in a callback, a signal handler or another thread."""
        self._stopping = True

    def request_snapshot(self) -> None:
        """Snapshot after the current iteration. As safe as `stop`."""
        self._snapshot_wanted = True

    def snapshot(self) -> None:
        """Of several ranks, only the first writes."""
        self._snapshot_wanted = False
        if self._team.leads:
            self._write_snapshot()
        self._snapshot_at = self.iter

    @property
    def lr(self) -> float:
        """The rate of the next iteration."""
        return learning_rate(self.param, self.iter, steps_taken(self.param, self.iter, self._current_step))

    def _next_rate(self) -> float:
        rate, steps = self.lr, steps_taken(self.param, self.iter, self._current_step)
        if steps != self._current_step and self.param.lr_policy == "multistep":
            log.info(f"MultiStep Status: Iteration {self.iter}, step = {steps}")
        self._current_step = steps
        if not math.isfinite(rate):
            raise Error(f"lr_policy {self.param.lr_policy} gives no learning rate after {self.iter} iterations")
        return rate

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _smoothed(self, loss: float) -> float:
        self._losses.append(loss)
        return sum(self._losses) / len(self._losses)

    def _run(self, iterations: int) -> bool:
        """Returns whether it went the whole way."""
        p = self.param
        self._losses.clear()
        for _ in range(iterations):
            if self._is_due(p.test_interval) and (self.iter > 0 or p.test_initialization):
                self._test_on_leader()
            if self._team.anyone(self._stopping or not self._take_batches()):
                self._stopping = False
                return False
            rate, displayed = self._next_rate(), self._is_due(p.display)
            loss = self._train(rate, displayed)
            if not math.isfinite(loss):
                raise Error(
                    f"the loss is {loss} after {self.iter} iterations, so training has stopped and no snapshot is "
                    "written; try a lower base_lr or clip_gradients, and check the data for NaN"
                )
            loss = self._smoothed(loss)
            if displayed:
                self._display(loss, rate)
            self.iter, self._snapshot_at = self.iter + 1, None  # after `restore`, an iteration can come round again
            for callback in self.on_step:
                callback(Progress(self.iter, loss, rate))
            if self._team.anyone(self._snapshot_wanted) or self._is_due(p.snapshot):
                self.snapshot()
        stopped, self._stopping = self._team.anyone(self._stopping), False
        return not stopped

    def _display(self, loss: float, rate: float) -> None:
        (iteration, then), now = self._displayed, time.perf_counter()
        speed = f"{(self.iter - iteration) / (now - then):g} iter/s, {now - then:g}s/{self.param.display} iters"
        log.info(f"Iteration {self.iter} ({speed}), loss = {loss:g}")
        for index, line in enumerate(self._train_scores().lines()):
            log.info(f"    Train net output #{index}: {line}")
        log.info(f"Iteration {self.iter}, lr = {rate:g}")
        self._displayed = (self.iter, now)

    def test(self) -> None:
        """Run every test net, log its average outputs, and keep them in `test_scores`."""
        for net, batches in enumerate(self.param.test_iter):
            log.info(f"Iteration {self.iter}, Testing net (#{net})")
            loss, scores = average_scores(self._forward(net) for _ in range(batches) if not self._stopping)
            if self._stopping:
                log.info("Test interrupted.")
                return
            self.test_scores[net] = dict(scores.outputs)
            if self.param.test_compute_loss:
                log.info(f"Test loss: {loss:g}")
            for index, line in enumerate(scores.lines()):
                log.info(f"    Test net output #{index}: {line}")

    def _test_on_leader(self) -> None:
        def scores() -> list[dict[str, Array]]:
            self.test()
            return self.test_scores

        self.test_scores[:] = self._team.lead(scores) or self.test_scores

    def _solve(self) -> None:
        p = self.param
        log.info(f"Solving {self._name}")
        log.info(f"Learning Rate Policy: {p.lr_policy}")
        self._displayed = (self.iter, time.perf_counter())
        finished = self._run(p.max_iter - self.iter)
        self._last_snapshot(anyway=p.snapshot_after_train)
        if not finished:
            log.info("Optimization stopped early.")
            return
        if self._is_due(p.display):
            (loss,) = self._team.means(self._forward(None)[0])
            log.info(f"Iteration {self.iter}, loss = {self._smoothed(loss):g}")
        if self._is_due(p.test_interval):
            self._test_on_leader()
        self._last_snapshot()  # if asked for during that test
        self._stopping = False
        log.info("Optimization Done.")

    def _last_snapshot(self, anyway: bool = False) -> None:
        """It is on the disk before any rank goes on."""
        if (self._team.anyone(self._snapshot_wanted) or anyway) and self._snapshot_at != self.iter:
            self.snapshot()
        self._snapshot_wanted = False
        self._team.gather(None)
