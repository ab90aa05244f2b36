"""File access whose failures are refusals, and writes that leave the old file whole until the new one is."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from demitasse.support.errors import Error, quoted
from demitasse.support.partials import partial_file, partial_folder

StrPath = str | os.PathLike[str]

_DATABASE_FILE = re.compile(r"data\.mdb|CURRENT|MANIFEST-\d+|\d+\.(ldb|sst|log)")
_MOST_INPUTS = 100_000  # to remember. Nets, weights and lists are read before the pictures that they name

_inputs: set[tuple[int, int]] | None = None  # the device and inode of each file read, while they are protected


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Bytes that can be read wherever a path can. Messages call them by `name`."""

    name: str
    data: bytes

    def __fspath__(self) -> str:
        return self.name

    __str__ = __fspath__


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within the block, no thread can replace a file that has been read."""
    global _inputs
    outer, _inputs = _inputs, set()
    try:
        yield
    finally:
        _inputs = outer


def _identity(path: StrPath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def is_input(path: StrPath) -> bool:
    return _inputs is not None and os.path.exists(path) and _identity(path) in _inputs


@contextmanager
def reading(path: StrPath) -> Iterator["io.BufferedReader[Any]"]:
    try:
        if not isinstance(path, InMemory):
            _refuse_impossible(path)
            if _inputs is not None and len(_inputs) < _MOST_INPUTS:
                _inputs.add(_identity(path))
        with io.BufferedReader(io.BytesIO(path.data)) if isinstance(path, InMemory) else open(path, "rb") as file:
            yield file
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror or error}") from None


def read_bytes(path: StrPath) -> bytes:
    with reading(path) as file:
        return file.read()


def read_peeked(file: "io.BufferedReader[Any]") -> bytes:
    """All of a file that has been peeked at. Joining it to what that buffered would copy it once more."""
    if file.seekable():
        file.seek(0, os.SEEK_END)  # which drops the buffer
        file.seek(0)
    return file.read()


def read_text(path: StrPath, expected: str, errors: str = "replace") -> str:
    """UTF-8 with any line endings, and perhaps a byte-order mark. `expected` says what it should have been."""
    with reading(path) as file, io.TextIOWrapper(file, "utf-8-sig", errors) as decoded:
        text = decoded.read()
    if "\0" in text:
        raise Error(f"{path}: this is not UTF-8 text; expected {expected}, saved as UTF-8 and not UTF-16")
    return text


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """The system's failures in the block are failures to write `path`."""
    try:
        yield
    except BrokenPipeError:  # of the standard output
        raise
    except OSError as error:
        raise Error(f"{path}: cannot write it: {error.strerror or error}") from None


@contextmanager
def replacing(path: StrPath, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error.

    Only what can be rebuilt and is checked when read should give up being `durable` across a power cut.
    It has the old file's permissions, unless it is `private` to its owner.
    """
    _refuse_impossible(path)
    with writing(path):
        _refuse_replacing(path, target := os.path.realpath(path))
        keeps_mode = not private and os.path.exists(target)
        with partial_file(target, 0o600 if private or keeps_mode else 0o666) as file:
            if keeps_mode:
                shutil.copymode(target, file.name)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
            file.close()
            refuse_overwriting(path)  # the block may have read it
            os.replace(file.name, target)


def write_text(path: StrPath, text: object) -> None:
    with replacing(path) as file:
        file.write(str(text).encode(errors="surrogateescape"))


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """A folder that appears at `path` once the block ends without an error. It replaces nothing."""
    refuse_existing(path)
    with writing(path), partial_folder(target := os.path.abspath(path)) as partial:
        yield partial
        refuse_existing(path)
        partial.rename(target)


def _refuse_impossible(path: StrPath) -> None:
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(path):
            return
    raise Error(f"{quoted(os.fspath(path))}: no file can have this name on this system")


def _refuse_replacing(path: StrPath, target: str) -> None:
    if not os.path.basename(path):
        raise Error(f"{path}: cannot write it: this names a folder, not a regular file")
    if not os.path.exists(target):
        return
    refuse_overwriting(path)
    folder, name = os.path.split(target)
    if not os.path.isfile(target):
        raise Error(f"{path}: cannot write it: it is not a regular file")
    if not os.access(target, os.W_OK):
        raise Error(f"{path}: cannot write it: it is read-only")
    if _DATABASE_FILE.fullmatch(name) and any(Path(folder, marker).exists() for marker in ("data.mdb", "CURRENT")):
        raise Error(f"{path}: this is part of a database; choose another file to write")


def refuse_existing(path: StrPath) -> None:
    _refuse_impossible(path)
    if os.path.lexists(os.path.abspath(path)):
        raise Error(f"{path}: it already exists; remove it, or choose another name")


def refuse_overwriting(output: StrPath, *inputs: StrPath | None) -> None:
    """Refuse an output that is one of these files, or of those that are protected."""
    existing = (source for source in inputs if source is not None and os.path.exists(source))
    if os.path.exists(output) and (is_input(output) or _identity(output) in map(_identity, existing)):
        raise Error(f"{output}: this is also an input; choose another file to write")
