"""Cutting a net around the layers that Python runs."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from demitasse.compiler.definition import NetDefinition


@dataclass(frozen=True)
class Stretch:
    """Layers that are compiled and fused together."""

    positions: list[int]
    inputs: list[str]  # what they read before they make it
    outputs: list[str]  # what they make that is read later


def cut(
    net: NetDefinition, positions: Sequence[int], in_python: Container[int], wanted: Iterable[str]
) -> list[Stretch | int]:
    """The positions of the layers `in_python`, and the stretches between them of which something is read."""
    steps: list[Stretch | int] = []
    read_later = set(wanted)
    for is_python, group in groupby(reversed(positions), key=in_python.__contains__):
        run = list(group)[::-1]
        read: dict[str, None] = {}
        made: dict[str, None] = {}
        for layer in (net.layers[position] for position in run):
            read.update({name: None for name in layer.bottoms if name not in made})
            made.update(dict.fromkeys(layer.tops))
        if is_python:
            steps[:0] = run
        elif outputs := [name for name in made if name in read_later]:
            steps.insert(0, Stretch(run, list(read), outputs))
        read_later.update(read)
    return steps
