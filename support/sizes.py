"""Sizes that may be known only at run time: integer polynomials over symbols, floor divisions, minima and maxima.

Expressions are kept in a canonical form, so `==` is true only of sizes that agree for every value of their symbols.
Each symbol also has a *hint*, the value it is expected to take. Hints may guide a choice between two correct programs,
never correctness, which is why expressions cannot be ordered.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"div": lambda a, b: a // b if b else 0, "min": min, "max": max}
_RELATIONS: dict[str, Callable[[int, int], bool]] = {"==": operator.eq, ">=": operator.ge}


@dataclass(frozen=True, order=True)
class _Atom:
    """A symbol, or a function of two sizes."""

    text: str
    hint: int = field(compare=False)
    function: str = field(default="", compare=False)
    operands: tuple[Size, ...] = field(default=(), compare=False)


type _Terms = dict[tuple[_Atom, ...], int]


@dataclass(frozen=True)
class Expr:
    """A sum of products of atoms, each with a coefficient. Arithmetic that cancels every atom gives a plain int."""

    terms: tuple[tuple[tuple[_Atom, ...], int], ...]

    def __add__(self, other: Size) -> Size:
        terms = _terms(self)
        for atoms, coefficient in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        terms: _Terms = {}
        for left, a in self.terms:
            for right, b in _terms(other).items():
                atoms = tuple(sorted(left + right)) if right else left
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _size(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        if isinstance(divisor, Expr):
            exact = _exact_quotient(self, divisor)
            return _call("div", self, divisor) if exact is None else exact
        whole = _size({atoms: c // divisor for atoms, c in self.terms if not atoms or c % divisor == 0})
        rest = self - whole * divisor
        if isinstance(rest, int):
            return whole
        match [term for term in rest.terms if term[0]]:
            case [((_Atom(function="div", operands=(Expr() as inner, int(first))) as atom,), 1)]:
                return whole + (inner + (rest - _of(atom)) * first) // (first * divisor)
        return whole + _call("div", rest, divisor)

    def __rfloordiv__(self, dividend: int) -> Size:
        return _call("div", dividend, self)

    def __str__(self) -> str:
        products = (
            "*".join([str(c)] * (c != 1 or not atoms) + [atom.text for atom in atoms]) for atoms, c in self.terms[::-1]
        )
        return "+".join(products).replace("+-", "-")

    __repr__ = __str__


type Size = int | Expr
type Shape = tuple[Size, ...]


def _terms(size: Size) -> _Terms:
    return dict(size.terms) if isinstance(size, Expr) else {(): size}


def _size(terms: _Terms) -> Size:
    kept = sorted(term for term in terms.items() if term[1])
    return Expr(tuple(kept)) if kept and kept[-1][0] else terms.get((), 0)


def _of(atom: _Atom) -> Expr:
    return Expr((((atom,), 1),))


def _call(function: str, a: Size, b: Size) -> Expr:
    return _of(_Atom(f"{function}({a},{b})", _FUNCTIONS[function](hint(a), hint(b)), function, (a, b)))


def _exact_quotient(dividend: Expr, divisor: Expr) -> Size | None:
    """The quotient by a single product that every term of the dividend contains."""
    (factors, scale), *others = divisor.terms
    terms: _Terms = {}
    for atoms, coefficient in dividend.terms:
        rest = list(atoms)
        for factor in factors:
            if factor not in rest:
                return None
            rest.remove(factor)
        if others or coefficient % scale:
            return None
        terms[tuple(rest)] = coefficient // scale
    return _size(terms)


def symbol(name: str, hint: int) -> Expr:
    return _of(_Atom(name, hint))


def hint(size: Size) -> int:
    if isinstance(size, int):
        return size
    return sum(c * math.prod(atom.hint for atom in atoms) for atoms, c in size.terms)


def hints(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(hint, shape))


def symbols(size: Size) -> set[str]:
    atoms = [atom for atoms in _terms(size) for atom in atoms]
    return set().union(*(symbols(s) for a in atoms for s in a.operands), (a.text for a in atoms if not a.function))


def minimum(a: Size, b: Size) -> Size:
    gap = a - b
    return (a if gap <= 0 else b) if isinstance(gap, int) else _call("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    gap = a - b
    return (a if gap >= 0 else b) if isinstance(gap, int) else _call("max", a, b)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def round_up(a: Size, multiple: Size) -> Size:
    return ceil_div(a, multiple) * multiple


def divides(divisor: int, size: Size) -> bool:
    """Whether it does for every value of the symbols."""
    return all(coefficient % divisor == 0 for coefficient in _terms(size).values())


def shape_text(shape: Iterable[Size]) -> str:
    texts = [str(size) for size in shape]
    return "x".join(f"({text})" if "+" in text or "-" in text[1:] else text for text in texts) or "scalar"


class Bindings:
    """Values for symbols, and a memory of the subexpressions evaluated under them."""

    def __init__(self, values: dict[str, int]) -> None:
        self._known = dict(values)

    def __call__(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        total = 0
        for atoms, term in size.terms:
            for atom in atoms:
                if atom.text not in self._known:
                    self._known[atom.text] = _FUNCTIONS[atom.function](*map(self, atom.operands))
                term *= self._known[atom.text]
            total += term
        return total

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self, shape))


@dataclass(frozen=True)
class Guard:
    """A condition on sizes that a program relies on. In `complaint`, {0} and {1} stand for the two sides."""

    left: Size
    relation: str
    right: Size
    place: str
    complaint: str

    def violation(self, value: Callable[[Size], int]) -> str | None:
        left, right = value(self.left), value(self.right)
        if _RELATIONS[self.relation](left, right):
            return None
        return f"{self.place}: " + self.complaint.replace("{0}", str(left)).replace("{1}", str(right))


class SizeCodec:
    """Sizes as JSON data. Each atom is written once, in `atoms`, and sizes refer to it by its position there."""

    def __init__(self, atoms: Iterable[Any] = ()) -> None:
        self.atoms = list(atoms)
        self._positions: dict[_Atom, int] = {}
        self._decoded: list[_Atom] = []
        for name, *rest in self.atoms:
            expression = _call(name, *map(self.decode, rest)) if len(rest) == 2 else symbol(name, *rest)
            self._decoded.append(expression.terms[0][0][0])

    def encode(self, size: Size) -> Any:
        return size if isinstance(size, int) else [[c, *map(self._position, atoms)] for atoms, c in size.terms]

    def _position(self, atom: _Atom) -> int:
        if atom not in self._positions:
            self.atoms.append(
                [atom.function, *map(self.encode, atom.operands)] if atom.function else [atom.text, atom.hint]
            )
            self._positions[atom] = len(self.atoms) - 1
        return self._positions[atom]

    def decode(self, data: Any) -> Size:
        if isinstance(data, int):
            return data
        return Expr(tuple([(tuple([self._decoded[i] for i in term[1:]]), term[0]) for term in data]))
