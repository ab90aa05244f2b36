"""The messages between `+caffe` and Python. +caffe/+internal/Link.m is the other end.

A message is a line of JSON, then the float32 bytes of each array whose shape it lists. Shapes are in Caffe's order.
"""

import io
import json
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from demitasse.caffe.matlab.calls import Calls
from demitasse.runtime.native import Array
from demitasse.support.errors import Error


class _Caller(io.TextIOBase):
    """Also a text stream, so that the log and what Python layers print appear at the caller's prompt."""

    def __init__(self, replies: BinaryIO) -> None:
        self.tag, self._replies = "", replies
        self._lock = threading.Lock()  # data sources log from their own threads

    def send(self, kind: str, value: Any, arrays: Sequence[Array] = ()) -> None:
        header = json.dumps({"kind": kind, "value": value, "shapes": [{"sizes": array.shape} for array in arrays]})
        with self._lock:
            # The tag lets the caller skip what is left of a call that it gave up on.
            self._replies.write(f"{self.tag}{header}\n".encode())
            for array in arrays:
                self._replies.write(array.reshape(-1).data)
            self._replies.write(b"\n")  # Octave returns a line only once it has seen a byte of the next
            self._replies.flush()

    def write(self, text: str) -> int:
        self.send("text", text)
        return len(text)

    def warn(self, message: Warning | str, *place: object, **more: object) -> None:
        self.send("warning", str(message))


def _read_array(requests: io.BufferedReader, shape: Sequence[float]) -> Array:
    array = np.empty([int(size) for size in shape], np.float32)
    if requests.readinto(array.reshape(-1).data) < array.nbytes:
        raise EOFError
    return array


def _answer(calls: Calls, caller: _Caller, request: dict[str, Any], arrays: list[Array]) -> None:
    try:
        os.chdir(request["folder"])
        calls.release(request["released"])
        result = getattr(calls, request["name"])(*request["arguments"], *arrays)
    except Error as error:
        caller.send("error", str(error))
    except Exception:  # in a Python layer, most likely
        caller.send("error", traceback.format_exc())
    else:
        if isinstance(result, list):
            caller.send("result", None, result)
        else:
            caller.send("result", result)


def serve(requests: io.BufferedReader, replies: BinaryIO) -> None:
    """Answer calls until the caller closes its end, or exits."""
    calls, caller = Calls(), _Caller(replies)
    sys.stdout = sys.stderr = caller
    warnings.showwarning = caller.warn
    for line in requests:
        request = json.loads(os.fsdecode(line))
        caller.tag = request["tag"]
        _answer(calls, caller, request, [_read_array(requests, shape) for shape in request["shapes"]])
