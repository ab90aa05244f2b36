"""Everything that compiling a net produces."""

import sys
from dataclasses import dataclass

from demitasse.protos.matching import Slots
from demitasse.runtime import machine
from demitasse.runtime.native import Array
from demitasse.runtime.program import Program
from demitasse.support.errors import Error

CONVENTIONS = (1,)  # that the executors know. Stored plans rely on each, so none is ever dropped


@dataclass(frozen=True)
class Platform:
    target: str
    machine: str
    system: str
    features: tuple[str, ...]
    precision: str = "fp32"

    @property
    def is_gpu(self) -> bool:
        return self.machine == "cuda"

    def obstacle(self, gpu: int = 0) -> str | None:
        """Why code built for it cannot run here."""
        if self.is_gpu:
            return _gpu_obstacle(self.target, gpu)
        if (self.machine, self.system) != (machine.architecture(), sys.platform):
            problem = f"it is for {self.machine} {self.system}, and this is {machine.architecture()} {sys.platform}"
        elif missing := [feature for feature in self.features if feature not in machine.features()]:
            problem = f"this processor lacks {', '.join(missing).upper()}"
        else:
            return None
        return f"{problem}; compile for a target that it has"

    def check(self, subject: str, gpu: int = 0) -> None:
        if obstacle := self.obstacle(gpu):
            raise Error(f"{subject}: cannot run target {self.target}: {obstacle}")


def _gpu_obstacle(target: str, index: int) -> str | None:
    from demitasse.runtime.gpu import open_gpu

    try:
        found = open_gpu(index).target
    except Error as error:
        return str(error)
    # A cubin runs on later GPUs of the same major version.
    fits = found[:-1] == target[:-1] and found[-1] >= target[-1]
    return None if fits else f"GPU {index} is {found}; compile for that target"


@dataclass(frozen=True)
class Plan:
    platform: Platform
    main: Program
    prepare: Program  # from parameters to the main program's prepared weights
    constants: dict[str, Array]  # the prepare program's inputs that need no weight file
    sources: tuple[str, ...]  # for a CPU the runner's, then the kernels'
    ir: str
    libraries: tuple[bytes, ...] = ()  # one for each source
    name: str = ""
    slots: tuple[Slots, ...] = ()  # the parameters that a weight file must supply
    ignored_inputs: tuple[str, ...] = ()  # that the net has, but the chosen outputs do not need
    caffe_bytes: int = 0  # what Caffe allocates for the same blobs, at the shapes compiled for
    pixel_inputs: tuple[str, ...] = ()  # given as uint8 with channels last; their buffers have the net's own shapes
    convention: int = 1  # how the libraries are called; the default is what stored plans without this field mean
