"""A graph as short, stable text: one value to a line."""

import dataclasses
from collections.abc import Callable

from demitasse.ir.graph import Graph
from demitasse.ir.value import Map, Op, Scalar, Value
from demitasse.support.errors import quoted
from demitasse.support.sizes import shape_text


def op_name(op: Op) -> str:
    return op.function if isinstance(op, Map) else type(op).__name__.lower()


def _setting(setting: object) -> str:
    match setting:
        case tuple():
            return f"[{','.join(map(_setting, setting))}]"
        case float():
            return f"{setting:g}"
    return str(setting)


def _settings(op: Op) -> list[str]:
    texts = []
    for field in dataclasses.fields(op):
        setting = getattr(op, field.name)
        if field.name == "name":
            texts.append(quoted(setting))
        elif field.name not in ("shape", "data") and setting != field.default and not isinstance(op, Map):
            texts.append(f"{field.name}={_setting(setting)}")
    return texts


def graph_text(graph: Graph, layer_name: Callable[[int], str] | None = None) -> str:
    names: dict[Value, str] = {}
    lines: list[str] = []
    for value in graph:
        if isinstance(value.op, Scalar):
            names[value] = _setting(value.op.number)
            continue
        names[value] = f"%{len(lines)}"
        arguments = ", ".join([*(names[needed] for needed in value.inputs), *_settings(value.op)])
        line = f"{names[value]} = {op_name(value.op)}({arguments}) : {shape_text(value.shape)}"
        if layer_name and graph.origins[value]:
            line += "  # " + ", ".join(quoted(layer_name(origin)) for origin in sorted(graph.origins[value]))
        lines.append(line)
    return "\n".join(lines)
