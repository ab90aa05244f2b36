"""Layers that Python runs: the caller's inputs, data sources, HDF5Output and Python layers."""

import sys

from demitasse.compiler.layers.registry import SOME, host_type

for _name in ("Input", "Data", "DummyData", "HDF5Data", "ImageData", "MemoryData", "WindowData"):
    host_type(_name, bottoms=range(1), tops=SOME)
host_type("HDF5Output", bottoms=range(2, 3), tops=range(1))
host_type("Python", bottoms=range(sys.maxsize), tops=range(sys.maxsize))
