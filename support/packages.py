"""Importing late: our own modules, so that a command pays only for what it uses, and packages that may be missing."""

import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from demitasse.support.errors import Error

# These have no wheel for some Pythons and machines, and pyproject.toml leaves them out there.
_FORMATS = {"h5py": ("HDF5", "libhdf5-dev"), "plyvel": ("LevelDB", "libleveldb-dev")}


def format_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        kind, headers = _FORMATS[name]
        raise Error(
            f"{kind} needs the package {name}, which is not installed; `pip install {name}` "
            f"(if it has no wheel for this Python, it is built against {headers}), or use Python 3.12"
        ) from None


def late_attribute(package: str, homes: Mapping[str, str], modules: Collection[str], name: str) -> Any:
    """A package's `__getattr__`: one of its `modules`, or a name from the module that `homes` gives for it."""
    if name in modules:
        return import_module(f"{package}.{name}")
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    found = vars(sys.modules[package])[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
    return found
