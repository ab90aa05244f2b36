"""pycaffe's interface: `from demitasse import caffe`."""

from typing import TYPE_CHECKING, Any

from demitasse.support.packages import late_attribute

if TYPE_CHECKING:
    from demitasse.caffe.alias import install as install
    from demitasse.caffe.classifier import Classifier as Classifier
    from demitasse.caffe.detector import Detector as Detector
    from demitasse.caffe.hosts import Layer as Layer
    from demitasse.caffe.memory import Blob as Blob
    from demitasse.caffe.nccl import NCCL as NCCL
    from demitasse.caffe.nccl import has_nccl as has_nccl
    from demitasse.caffe.nccl import set_multiprocess as set_multiprocess
    from demitasse.caffe.nccl import set_solver_count as set_solver_count
    from demitasse.caffe.nccl import set_solver_rank as set_solver_rank
    from demitasse.caffe.nccl import solver_count as solver_count
    from demitasse.caffe.nccl import solver_rank as solver_rank
    from demitasse.caffe.net import TEST as TEST
    from demitasse.caffe.net import TRAIN as TRAIN
    from demitasse.caffe.net import Net as Net
    from demitasse.caffe.net_spec import NetSpec as NetSpec
    from demitasse.caffe.net_spec import layers as layers
    from demitasse.caffe.net_spec import params as params
    from demitasse.caffe.net_spec import to_proto as to_proto
    from demitasse.caffe.settings import layer_type_list as layer_type_list
    from demitasse.caffe.settings import set_device as set_device
    from demitasse.caffe.settings import set_mode_cpu as set_mode_cpu
    from demitasse.caffe.settings import set_mode_gpu as set_mode_gpu
    from demitasse.caffe.settings import set_random_seed as set_random_seed
    from demitasse.caffe.solver import Solver as Solver
    from demitasse.caffe.solver_classes import AdaDeltaSolver as AdaDeltaSolver
    from demitasse.caffe.solver_classes import AdaGradSolver as AdaGradSolver
    from demitasse.caffe.solver_classes import AdamSolver as AdamSolver
    from demitasse.caffe.solver_classes import NesterovSolver as NesterovSolver
    from demitasse.caffe.solver_classes import RMSPropSolver as RMSPropSolver
    from demitasse.caffe.solver_classes import SGDSolver as SGDSolver
    from demitasse.caffe.solver_classes import get_solver as get_solver
    from demitasse.caffe.utilities import Timer as Timer
    from demitasse.caffe.utilities import init_log as init_log
    from demitasse.caffe.utilities import log as log

__version__ = "1.0.0"  # of the interface: scripts test it

# Imported on first use: `demitasse python` loads this before a script has set its environment variables.
_EXPORTS = {
    "alias": ["install"],
    "classifier": ["Classifier"],
    "detector": ["Detector"],
    "hosts": ["Layer"],
    "memory": ["Blob"],
    "nccl": [
        "NCCL",
        "has_nccl",
        "set_multiprocess",
        "set_solver_count",
        "set_solver_rank",
        "solver_count",
        "solver_rank",
    ],
    "net": ["TEST", "TRAIN", "Net"],
    "net_spec": ["NetSpec", "layers", "params", "to_proto"],
    "settings": ["layer_type_list", "set_device", "set_mode_cpu", "set_mode_gpu", "set_random_seed"],
    "solver": ["Solver"],
    "solver_classes": [
        "AdaDeltaSolver",
        "AdaGradSolver",
        "AdamSolver",
        "NesterovSolver",
        "RMSPropSolver",
        "SGDSolver",
        "get_solver",
    ],
    "utilities": ["Timer", "init_log", "log"],
}
_MODULES = ["classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto"]
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    return late_attribute(__name__, _HOMES, _MODULES, name)


def __dir__() -> list[str]:
    return list(__all__)
