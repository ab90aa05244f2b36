"""What a net is compiled for."""

import os
import sys
from dataclasses import dataclass, replace

from demitasse.codegen.libraries import Progress
from demitasse.codegen.targets import Target, best_target, named_target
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

    @property
    def platform(self) -> Platform:
        return Platform(self.target.name, self.target.machine, sys.platform, self.target.features)


def native_target() -> Target:
    target = best_target(machine.architecture(), machine.features())
    return replace(target, l2_bytes=machine.l2_bytes() or target.l2_bytes)


def choose_options(
    target: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "fp32",
    progress: Progress | None = None,
) -> Options:
    """Fill in the defaults from the environment and the machine."""
    tuning = os.environ.get("DEMITASSE_TUNING") or "auto"
    choices = (("device", device, ["cpu"]), ("precision", precision, ["fp32"]), ("DEMITASSE_TUNING", tuning, _TUNINGS))
    for what, given, known in choices:
        if given not in known:
            raise Error(f"{what} {quoted(str(given))} is not supported; choose from {listed(known)}")
    name = target or os.environ.get("DEMITASSE_TARGET") or "native"
    chosen = native_target() if name == "native" else named_target(name)
    return Options(chosen, machine.thread_count(threads), tuning, progress)
