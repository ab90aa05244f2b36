"""The arrays that a net keeps from one pass to the next."""

from collections.abc import Iterable, Mapping

import numpy as np

from demitasse.runtime.memory import NamedArrays
from demitasse.runtime.native import Array

SEED = "seed"  # what every random layer of a net draws from


def initial_state(weights: Mapping[str, Array], mutable: Iterable[str], seed: int = 0) -> NamedArrays:
    """`mutable` parameters, such as BatchNorm's statistics, are state too. Whatever else is state starts as zeros."""
    # A float holds the seed plus a layer's position exactly.
    arrays = {key: weights[key].copy() for key in mutable if key in weights}
    return NamedArrays({SEED: np.array(seed % 2**23, np.float32)} | arrays)
