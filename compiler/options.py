"""What a net is compiled for."""

import os
import sys
from dataclasses import dataclass, replace

from demitasse.codegen.libraries import Progress
from demitasse.codegen.targets import Target, best_target, gpu_target, named_target
from demitasse.runtime import machine
from demitasse.runtime.plan import Platform
from demitasse.support.errors import Error, listed, quoted

_TUNINGS = ("auto", "force", "off")


@dataclass(frozen=True)
class Options:
    target: Target
    threads: int
    tuning: str = "auto"
    progress: Progress | None = None
    gpu: int = 0  # which one, if the target is a GPU

    @property
    def platform(self) -> Platform:
        target = self.target
        return Platform(target.name, target.machine, sys.platform, target.features, target.precision)


def native_target() -> Target:
    target = best_target(machine.architecture(), machine.features())
    return replace(target, l2_bytes=machine.l2_bytes() or target.l2_bytes)


def _target(given: str | None, device: str | None, gpu: int | None) -> Target:
    """A target that is given implies its device. The environment's counts only for the device that it fits."""
    name = given or os.environ.get("DEMITASSE_TARGET") or "native"
    if name != "native":
        target = named_target(name)
        if target.is_gpu == (gpu is not None) or (given and device is None):
            return target
        if given:
            raise Error(f"target {quoted(name)} is not for device {quoted(str(device))}")
    if gpu is None:
        return native_target()
    from demitasse.runtime.gpu import open_gpu

    found = open_gpu(gpu)
    return gpu_target(found.target, found.properties["multiProcessorCount"])


def choose_options(
    target: str | None = None,
    threads: int | None = None,
    device: str | None = None,
    precision: str = "fp32",
    progress: Progress | None = None,
) -> Options:
    """Fill in the defaults from the environment and the machine."""
    tuning, gpu = os.environ.get("DEMITASSE_TUNING") or "auto", machine.gpu_number(device or "cpu")
    if tuning not in _TUNINGS:
        raise Error(f"DEMITASSE_TUNING {quoted(tuning)} is not supported; choose from {listed(_TUNINGS)}")
    chosen = _target(target, device, gpu)
    if precision not in chosen.precisions:
        raise Error(
            f"precision {quoted(str(precision))} is not supported on {chosen.name}; "
            f"choose from {listed(chosen.precisions)}"
        )
    return Options(replace(chosen, precision=precision), machine.thread_count(threads), tuning, progress, gpu or 0)
