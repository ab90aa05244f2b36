"""Hidden files and folders for what is still being written. Its writer locks each, so a killed one's can be cleared."""

import os
import re
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_NAME = re.compile(r"\.partial-[0-9a-f]{16}")  # eight digits for the machine, and eight at random
_GRACE_SECONDS = 2  # between making one and locking it
_FOREIGN_GRACE_SECONDS = 24 * 3600  # a network's file system may not show another machine's locks


@cache
def _own_prefix() -> str:
    machine = os.uname().nodename if hasattr(os, "uname") else ""
    return f".partial-{zlib.crc32(os.fsencode(machine)):08x}"


def _clear_if_abandoned(path: str) -> None:
    status = os.lstat(path)
    grace = _GRACE_SECONDS if os.path.basename(path).startswith(_own_prefix()) else _FOREIGN_GRACE_SECONDS
    if sys.platform == "win32" or status.st_uid != os.geteuid() or time.time() - status.st_mtime < grace:
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        shutil.rmtree(path) if stat.S_ISDIR(status.st_mode) else os.unlink(path)
    finally:
        os.close(descriptor)


@cache
def _clear_abandoned(folder: str) -> None:
    """Only once, or writing many files into one folder would take quadratic time."""
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                _clear_if_abandoned(os.path.join(folder, name))


def _name_beside(target: str) -> str:
    _clear_abandoned(folder := os.path.dirname(target))
    return os.path.join(folder, _own_prefix() + os.urandom(4).hex())


def _lock(stack: ExitStack, partial: BinaryIO | Path) -> None:
    """Until the stack unwinds, even if the file is closed. Where there are no locks, nothing is cleared either."""
    if sys.platform != "win32":
        descriptor = os.open(partial, os.O_RDONLY) if isinstance(partial, Path) else os.dup(partial.fileno())
        stack.callback(os.close, descriptor)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def partial_file(target: str, mode: int) -> Iterator[BinaryIO]:
    """A new file beside `target`, which is removed after the block unless that has renamed it."""
    path = _name_beside(target)
    try:
        with ExitStack() as stack, open(path, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            _lock(stack, file)
            yield file
    finally:
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def partial_folder(target: str) -> Iterator[Path]:
    """A new folder beside `target`, which is removed after the block unless that has renamed it."""
    path = Path(_name_beside(target))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        path.mkdir(parents=True)
        _lock(stack, path)
        yield path
