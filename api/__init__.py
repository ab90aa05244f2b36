"""A graph compiler for Caffe nets.

net = demitasse.compile("deploy.prototxt", weights="net.caffemodel")
probabilities = net(data=images)["prob"]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from demitasse.support.packages import late_attribute

if TYPE_CHECKING:
    from demitasse.caffe.solver import Solver
    from demitasse.compiler.pixels import Pixels
    from demitasse.compiling import compile
    from demitasse.net import Net, load
    from demitasse.report import MemoryPlan
    from demitasse.support.errors import Error

__all__ = ["Error", "MemoryPlan", "Net", "Pixels", "Solver", "compile", "load"]

# Imported on first use, so that loading a plan does not import the compiler.
_HOMES = {
    "Error": "support.errors",
    "MemoryPlan": "report",
    "Net": "net",
    "Pixels": "compiler.pixels",
    "Solver": "caffe.solver",
    "compile": "compiling",
    "load": "net",
}
_MODULES = ("caffe", "dnn", "export", "extend", "models")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return late_attribute(__name__, _HOMES, _MODULES, name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
