"""Arrays in the files that commands are given."""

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
