"""Protobuf's wire form in pieces, so that arrays go to a file from where they lie. The library copies them often."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from demitasse.protos.schema import message_class

Pieces = Sequence[bytes | memoryview]  # to be written end to end


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def field(message: str, name: str, contents: Pieces) -> Pieces:
    """A field that holds bytes, packed numbers or a message. Fields may follow one another in any order."""
    number = message_class(message).DESCRIPTOR.fields_by_name[name].number
    return [_varint(number << 3 | 2) + _varint(sum(map(len, contents))), *contents]


def floats(message: str, name: str, values: ArrayLike) -> Pieces:
    return field(message, name, [np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data])
