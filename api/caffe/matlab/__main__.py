"""Starts the process behind `+caffe` in the background, and prints how to reach it.

MATLAB and Octave share no way to start a child with pipes, but both can run a command and open a named pipe.
"""

import json
import os
import shutil
import signal
import tempfile

_PATIENCE = 60  # seconds for the caller to open the pipes


def _run_in_background(folder: str) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # or the caller would wait for our output to end
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a Ctrl-C at the prompt comes here too
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(_PATIENCE)
    try:
        requests = open(os.path.join(folder, "requests"), "rb")  # noqa: SIM115
        replies = open(os.path.join(folder, "replies"), "wb")  # noqa: SIM115
    finally:
        shutil.rmtree(folder)
    signal.alarm(0)
    from demitasse.caffe.matlab.wire import serve

    with requests, replies:
        serve(requests, replies)


def main() -> None:
    folder = tempfile.mkdtemp(prefix="demitasse-")  # which only this user can enter
    for name in ("requests", "replies"):
        os.mkfifo(os.path.join(folder, name))
    if child := os.fork():
        print(json.dumps({"folder": folder, "process": child}))
    else:
        _run_in_background(folder)


if __name__ == "__main__":
    main()
