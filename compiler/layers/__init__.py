"""Each layer type as one function from values to values. Importing a module registers its types."""

import pkgutil
from importlib import import_module

from demitasse.compiler.layers.registry import LAYER_TYPES, unknown_type

__all__ = ["LAYER_TYPES", "unknown_type"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
