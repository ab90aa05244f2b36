"""File access whose failures are refusals, and writes that leave the old file whole until the new one is."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from demitasse.support.errors import Error

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Bytes that can be read wherever a path can. Messages call them by `name`."""

    name: str
    data: bytes

    def __fspath__(self) -> str:
        return self.name

    __str__ = __fspath__


@contextmanager
def reading(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(path.data) if isinstance(path, InMemory) else open(path, "rb") as file:
            yield file
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror or error}") from None


def read_bytes(path: StrPath) -> bytes:
    with reading(path) as file:
        return file.read()


@contextmanager
def replacing(path: StrPath, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error.

    Only what can be rebuilt and is checked when read should give up being `durable` across a power cut.
    """
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise Error(f"{path}: cannot write it: it is not a regular file")
    partial = os.path.join(os.path.dirname(target), f".partial-{os.urandom(8).hex()}")
    try:
        with open(partial, "x+b") as file:
            with suppress(FileNotFoundError):
                os.chmod(partial, os.stat(target).st_mode)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise Error(f"{path}: cannot write it: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)


def refuse_overwriting(output: StrPath, *inputs: StrPath | None) -> None:
    for source in inputs:
        with suppress(OSError):
            if source is not None and os.path.samefile(output, source):
                raise Error(f"{output}: this is also an input; choose another file to write")
