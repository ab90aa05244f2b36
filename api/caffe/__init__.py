"""pycaffe's interface: `from demitasse import caffe`."""

from demitasse.caffe.hosts import Layer
from demitasse.caffe.memory import Blob
from demitasse.caffe.net import TEST, TRAIN, Net
from demitasse.caffe.settings import layer_type_list, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from demitasse.caffe.solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

__version__ = "1.0.0"  # of the interface: scripts test it

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "Layer",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "get_solver",
    "layer_type_list",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
]
