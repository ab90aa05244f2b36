"""Importing late: our own modules, so that a command pays only for what it uses, and packages that may be missing."""

import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from demitasse.support.errors import Error

# These lack wheels, for some Pythons or for all, and installing demitasse builds nothing.
_FORMATS = {
    "h5py": ("HDF5", "use Python 3.14, or install HDF5's headers (libhdf5-dev) and `pip install h5py`"),
    "plyvel": ("LevelDB", "install LevelDB's headers (libleveldb-dev) and `pip install plyvel`"),
}


def format_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        kind, remedy = _FORMATS[name]
        raise Error(f"{kind} needs the package {name}, which is not installed; {remedy}") from None


def late_attribute(package: str, homes: Mapping[str, str], modules: Collection[str], name: str) -> Any:
    """A package's `__getattr__`: one of its `modules`, or a name from the module that `homes` gives for it."""
    if name in modules:
        return import_module(f"{package}.{name}")
    if name not in homes:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    found = vars(sys.modules[package])[name] = getattr(import_module(f"{package}.{homes[name]}"), name)
    return found
