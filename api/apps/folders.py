"""Writing folders of files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from demitasse.support.errors import Error
from demitasse.support.files import StrPath, replacing


def write_text(path: StrPath, text: object) -> None:
    with replacing(path) as file:
        file.write(str(text).encode(errors="surrogateescape"))


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: cannot write it: {error.strerror or error}") from None


def refuse_existing(path: StrPath) -> None:
    if os.path.lexists(path):
        raise Error(f"{path}: it already exists; remove it, or choose another name for the new folder")


@contextmanager
def new_folder(path: StrPath) -> Iterator[Path]:
    """A folder that appears at `path` once the block ends without an error. It never replaces one that has files."""
    refuse_existing(path)
    partial = Path(path).absolute().with_name(f".partial-{os.urandom(8).hex()}")
    try:
        with writing(path):
            partial.mkdir(parents=True)
            yield partial
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
