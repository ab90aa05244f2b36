"""The arrays that commands are given, in files or spelt out."""

import os
from contextlib import suppress
from typing import Any

from demitasse.support.errors import Error
from demitasse.support.files import reading


def read_array(path: str) -> Any:
    import numpy as np

    with reading(path) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise Error(f"{path}: this is not a whole .npy file, as numpy.save writes: {error}") from None


def read_numbers(option: str, text: str) -> Any:
    """Numbers or fractions with commas between them, or the array in a .npy file or a BlobProto."""
    with suppress(ValueError, ZeroDivisionError):
        fractions = (part.partition("/") for part in text.split(","))
        return [float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions]
    if not (text.endswith((".binaryproto", ".npy")) or os.path.isfile(text)):
        raise Error(f"--{option} {text}: give numbers with commas between, or a .binaryproto or .npy file")
    from demitasse.protos.weights import read_blob

    array = read_array(text) if text.endswith(".npy") else read_blob(text)
    if array.dtype.kind not in "biuf":
        raise Error(f"{text}: it holds {array.dtype}, not real numbers")
    return array[0] if array.ndim == 4 and len(array) == 1 else array
