"""What a net is compiled for."""

import os
from dataclasses import dataclass, replace

from demitasse.codegen.libraries import Progress
from demitasse.codegen.systems import System, split_system
from demitasse.codegen.targets import Target, best_target, gpu_target, named_target
from demitasse.codegen.toolchain import HOST_SYSTEM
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
    system: System = HOST_SYSTEM
    levels: tuple[Target, ...] = ()  # if a saved plan is to carry several, all of them, best first

    @property
    def platform(self) -> Platform:
        target = self.target
        return Platform(target.name, target.machine, self.system.platform, target.features, target.precision)


def native_target() -> Target:
    target = best_target(machine.architecture(), machine.features())
    has_adders = machine.has_adders() and "compress" in target.spellings
    return replace(target, l2_bytes=machine.l2_bytes() or target.l2_bytes, has_adders=has_adders)


def _parse(names: str) -> tuple[list[Target], System]:
    """Instruction sets with commas between them, and perhaps a system: "x86-64-v4,x86-64-v3-windows"."""
    parts = [split_system(name.strip()) for name in names.split(",")]
    targets = [native_target() if name == "native" else named_target(name) for name, _ in parts]
    system, *others = {system for _, system in parts if system} or {HOST_SYSTEM}
    if others or (targets[1:] and any(target.machine != "x86_64" for target in targets)):
        raise Error(f"target {quoted(names)}: only levels of x86-64, all for one system, can share a plan")
    return sorted({target.name: target for target in targets}.values(), key=lambda target: -target.lanes), system


def _targets(given: str | None, device: str | None, gpu: int | None) -> tuple[list[Target], System]:
    """A target that is given implies its device. The environment's counts only for the device that it fits."""
    name = given or os.environ.get("DEMITASSE_TARGET") or "native"
    if name != "native":
        targets, system = _parse(name)
        if targets[0].is_gpu == (gpu is not None) or (given and device is None):
            return targets, system
        if given:
            raise Error(f"target {quoted(name)} is not for device {quoted(str(device))}")
    return [_own_target(gpu)], HOST_SYSTEM


def _own_target(gpu: int | None) -> Target:
    if gpu is None:
        return native_target()
    from demitasse.runtime.gpu import open_gpu

    found = open_gpu(gpu)
    return gpu_target(found.target, found.properties["multiProcessorCount"])


def _with_precision(target: Target, precision: str) -> Target:
    """bf16 takes a level's further instructions, unless this machine has the level without them."""
    lacks = machine.features().issuperset(target.features) and target.pair_feature not in machine.features()
    more = (target.pair_feature,) if precision == "bf16" and target.pair_feature and not lacks else ()
    return replace(target, precision=precision, features=target.features + more)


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
    targets, system = _targets(target, device, gpu)
    chosen = next((each for each in targets if machine.features().issuperset(each.features)), targets[-1])
    if precision not in chosen.precisions:
        raise Error(
            f"precision {quoted(str(precision))} is not supported on {chosen.name}; "
            f"choose from {listed(chosen.precisions)}"
        )
    chosen, levels = _with_precision(chosen, precision), tuple(_with_precision(each, precision) for each in targets)
    return Options(
        chosen, machine.thread_count(threads), tuning, progress, gpu or 0, system, levels if levels[1:] else ()
    )
