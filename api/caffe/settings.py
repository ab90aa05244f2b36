"""pycaffe's process-wide settings."""

import numpy as np

from demitasse.compiler.layers import LAYER_TYPES
from demitasse.support.errors import Error

_seeds = np.random.SeedSequence()


def set_random_seed(seed: int) -> None:
    """Make fillers and random layers repeatable in the nets created from now on."""
    global _seeds
    _seeds = np.random.SeedSequence(seed)


def new_generator() -> np.random.Generator:
    return np.random.default_rng(_seeds.spawn(1)[0])


def set_mode_cpu() -> None:
    """The CPU is the only device, so there is nothing to change."""


def set_mode_gpu() -> None:
    raise Error("this demitasse runs on the CPU only; call set_mode_cpu() instead")


def set_device(device_id: int) -> None:
    raise Error(f"this demitasse runs on the CPU only, so there is no GPU {device_id}")


def layer_type_list() -> list[str]:
    return sorted(LAYER_TYPES)
