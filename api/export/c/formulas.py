"""Sizes as C expressions over an array `v`, which holds the symbols and then each function of them, computed once."""

from collections.abc import Iterable
from typing import Any

from demitasse.runtime.program import THREADS
from demitasse.support.sizes import Guard, Size, SizeCodec

_FUNCTIONS = {"div": "floor_div", "min": "least", "max": "most"}


def constant_for(symbol: str) -> str:
    """The name of a symbol's position in `v`."""
    return "THREADS" if symbol == THREADS else f"SIZE_{symbol.upper()}"


class Formulas:
    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = list(symbols)
        self.derived: list[tuple[str, str]] = []  # an element of `v` and its formula, each after those that it reads
        self._codec = SizeCodec()
        self._elements: list[str] = []  # one for each of the codec's atoms

    def __call__(self, size: Size) -> str:
        encoded = self._codec.encode(size)
        for name, *operands in self._codec.atoms[len(self._elements) :]:
            if name in self.symbols:
                self._elements.append(f"v[{constant_for(name)}]")
            else:
                self._elements.append(f"v[{len(self.symbols) + len(self.derived)}]")
                self.derived.append((self._elements[-1], f"{_FUNCTIONS[name]}({', '.join(map(self._sum, operands))})"))
        return self._sum(encoded)

    def condition(self, guard: Guard) -> str:
        return f"{self(guard.left)} {guard.relation} {self(guard.right)}"

    def _sum(self, encoded: Any) -> str:
        if isinstance(encoded, int):
            return str(encoded)
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [self._elements[atom] for atom in atoms])
            for factor, *atoms in reversed(encoded)
        )
        return "+".join(products).replace("+-", "-")
