"""pycaffe's process-wide settings."""

import numpy as np

from demitasse.compiler.layers import LAYER_TYPES
from demitasse.runtime.gpu import existing_gpu

_seeds = np.random.SeedSequence()
_on_gpu, _gpu = False, 0


def set_random_seed(seed: int) -> None:
    """Make fillers and random layers repeatable in the nets created from now on."""
    global _seeds
    _seeds = np.random.SeedSequence(seed)


def new_generator() -> np.random.Generator:
    return np.random.default_rng(_seeds.spawn(1)[0])


def set_mode_cpu() -> None:
    """For every thread, and for nets that already exist."""
    global _on_gpu
    _on_gpu = False


def set_mode_gpu() -> None:
    """For every thread, and for nets that already exist. Raises Error if there is no GPU."""
    global _on_gpu
    existing_gpu(_gpu)
    _on_gpu = True


def set_device(device_id: int) -> None:
    global _gpu
    _gpu = existing_gpu(device_id)


def current_device() -> str:
    return f"cuda:{_gpu}" if _on_gpu else "cpu"


def layer_type_list() -> list[str]:
    return sorted(LAYER_TYPES)
