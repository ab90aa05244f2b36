"""The training log, in the line format of Caffe's, so that its parsers work."""

import logging
import os
import sys
import time


class GlogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%m%d %H:%M:%S", time.localtime(record.created)) + f".{int(record.created % 1 * 1e6):06}"
        return (
            f"{record.levelname[0]}{moment} {record.process:5} {record.filename}:{record.lineno}] {record.getMessage()}"
        )


class _StandardError(logging.Handler):
    """Whatever sys.stderr is by then, which a notebook or a progress bar may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            # Ctrl-C also ends a `| tee`, and a hang-up takes the terminal. The snapshot must still be written.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())


def set_least_level(level: int) -> None:
    """In glog's numbers: 0 is everything, 1 warnings and errors, 2 errors."""
    console.setLevel(logging.INFO + 10 * level)


console = _StandardError()
console.setFormatter(GlogFormatter())
log = logging.getLogger("demitasse")
log.addHandler(console)
log.setLevel(logging.INFO)
log.propagate = False
if (_level := os.environ.get("GLOG_minloglevel", "")).isdecimal():  # noqa: SIM112
    set_least_level(int(_level))
