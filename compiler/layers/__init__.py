"""Each layer type as one function from values to values. Importing a module registers its types."""

from demitasse.compiler.layers import (
    arithmetic,
    convolution,
    detection,
    hosts,
    losses,
    neurons,
    normalization,
    pooling,
    recurrent,
    regions,
    resizing,
    selection,
    shapes,
)
from demitasse.compiler.layers.registry import LAYER_TYPES, unknown_type

__all__ = [
    "LAYER_TYPES",
    "arithmetic",
    "convolution",
    "detection",
    "hosts",
    "losses",
    "neurons",
    "normalization",
    "pooling",
    "recurrent",
    "regions",
    "resizing",
    "selection",
    "shapes",
    "unknown_type",
]
