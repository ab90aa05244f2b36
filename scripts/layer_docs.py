#!/usr/bin/env python
"""Write docs/layers.md from the registry of layer types. A type's note is its function's docstring."""

import inspect
import sys
from pathlib import Path

from demitasse.compiler.data import SOURCE_TYPES
from demitasse.compiler.layers import LAYER_TYPES

PAGE = Path(__file__).parent.parent / "docs" / "layers.md"

INTRODUCTION = """\
# Layers

<!-- Written by scripts/layer_docs.py; run it after changing a layer. -->

Every type of BVLC Caffe, and those that published models need from its forks: SSD, Fast and Faster R-CNN, R-FCN,
PSPNet, SegNet, SENet, ShuffleNet, MobileNet and YOLO. Fields have the names and defaults of
[caffe.proto](../protos/caffe.proto). Any other field is an error, because skipping it could change the results. From a
caffemodel only names and blobs are read, since forks give the same field numbers different meanings.

All but those that Python runs are compiled, and have a gradient wherever their fork has one. For data layers see
[Data](data.md); to add a type, see [Custom layers](custom-layers.md).
"""


def counted(allowed: range) -> str:
    if allowed.stop == sys.maxsize:
        return f"{allowed.start} or more"
    return str(allowed.start) if len(allowed) == 1 else f"{allowed.start} to {allowed[-1]}"


def page() -> str:
    sections: dict[str, list[str]] = {}
    for name, kind in sorted(LAYER_TYPES.items(), key=lambda item: item[0].lower()):
        module = "demitasse.compiler.layers.hosts" if kind.on_host else kind.lower.__module__
        note = " ".join((inspect.getdoc(kind.lower) or "").split())
        tops = kind.tops
        if source := SOURCE_TYPES.get(name):
            tops = range(source.least_tops, int(min(source.most_tops + 1, sys.maxsize)))
        sections.setdefault(module, []).append(f"| `{name}` | {counted(kind.bottoms)} | {counted(tops)} | {note} |")
    parts = [INTRODUCTION]
    for module, rows in sorted(sections.items()):
        title, summary = module.rpartition(".")[2].capitalize(), (sys.modules[module].__doc__ or "").splitlines()[0]
        table = "\n".join(["| Type | Bottoms | Tops | Notes |", "| --- | --- | --- | --- |", *rows])
        parts.append(f"## {title}\n\n{summary}\n\n{table}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
