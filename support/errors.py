"""The one exception that demitasse raises for input it refuses, and helpers for wording it."""

from collections.abc import Iterable


class Error(RuntimeError):
    """A refusal. The message names the place, the values that disagree and, where there is one, a way out."""

    __module__ = "demitasse"


def printable(text: str) -> str:
    """A user's text on one line, with control characters made visible."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(name: str) -> str:
    return f'"{printable(name)}"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names)) or "none"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause naming the known word nearest to a misspelt one, or nothing."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return f"; did you mean {quoted(by_folded[nearest[0]])}?" if nearest else ""
