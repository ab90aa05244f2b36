"""Everything that compiling a net produces."""

import sys
from dataclasses import dataclass

from demitasse.protos.matching import Slots
from demitasse.runtime import machine
from demitasse.runtime.native import Array
from demitasse.runtime.program import Program
from demitasse.support.errors import Error


@dataclass(frozen=True)
class Platform:
    target: str
    machine: str
    system: str
    features: tuple[str, ...]

    def obstacle(self) -> str | None:
        """Why code built for it cannot run here."""
        if (self.machine, self.system) != (machine.architecture(), sys.platform):
            return f"it is for {self.machine} {self.system}, and this is {machine.architecture()} {sys.platform}"
        missing = [feature for feature in self.features if feature not in machine.features()]
        return f"this processor lacks {', '.join(missing).upper()}" if missing else None

    def check(self, subject: str) -> None:
        if obstacle := self.obstacle():
            raise Error(f"{subject}: cannot run target {self.target}: {obstacle}; compile for a target that it has")


@dataclass(frozen=True)
class Plan:
    platform: Platform
    main: Program
    prepare: Program  # from parameters to the main program's prepared weights
    constants: dict[str, Array]  # the prepare program's inputs that need no weight file
    sources: tuple[str, ...]  # the runner's, then the kernels'
    ir: str
    libraries: tuple[bytes, ...] = ()  # one for each source
    name: str = ""
    slots: tuple[Slots, ...] = ()  # the parameters that a weight file must supply
    ignored_inputs: tuple[str, ...] = ()  # that the net has, but the chosen outputs do not need
    caffe_bytes: int = 0  # what Caffe allocates for the same blobs, at the shapes compiled for
