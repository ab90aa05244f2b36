"""Errors that are also of the type that pycaffe raises, so that a script's `except` clauses still catch them."""

from demitasse.support.errors import Error


class BadValue(Error, ValueError):
    pass


class BadType(Error, TypeError):
    pass


class BadField(Error, AttributeError):
    pass


class BadFile(Error, OSError):
    pass


class BadCrop(Error, AssertionError):
    pass
