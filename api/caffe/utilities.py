"""pycaffe's log and stopwatch."""

from time import perf_counter

from demitasse.runtime import log as logs


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """`level` 1 shows only warnings, and 2 only errors. The log always goes to stderr."""
    if level is not None:
        logs.set_least_level(level)


def log(message: str) -> None:
    logs.log.info(message, stacklevel=2)


class Timer:
    """`ms` is the time from `start` to `stop`. As in Caffe, reading it stops the timer."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return 1000 * self._seconds
