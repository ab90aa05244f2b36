"""Writing an export into a folder without destroying anything of the user's."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from demitasse.support.errors import Error
from demitasse.support.files import read_bytes, replacing

_MANIFEST = "src/SHA256SUMS"  # of the sources as they were exported, so that a later export can tell them from edits


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def untouched_files(folder: Path) -> set[str]:
    """The sources that an earlier export left here, and that nobody has changed since."""
    if not (folder / _MANIFEST).is_file():
        return set()
    listed = set(read_bytes(folder / _MANIFEST).decode(errors="replace").splitlines())
    paths = [path for pattern in ("*.h", "*.c", "*.txt", "Makefile", "src/*.[ch]") for path in folder.glob(pattern)]
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return {name for name in names if f"{_digest(read_bytes(folder / name))}  {name}" in listed}


def refuse_losses(folder: Path, name: str, sources: Collection[str], products: Collection[str]) -> None:
    """`products` can be rebuilt, so they may be replaced wherever the header of this `name` was exported before."""
    ours = untouched_files(folder)
    if others := [file for file in ours if file.endswith(".h") and "/" not in file and file != f"{name}.h"]:
        raise Error(f"{folder}: it holds another net's library, {others[0]}; give each a folder of its own")
    for file in [*sources, *(products if f"{name}.h" not in ours else ())]:
        if (folder / file).exists() and file not in ours:
            raise Error(
                f"{folder / file}: exporting would replace this file, which was edited or is not from an export; "
                "move it away, or choose another folder"
            )


def write_folder(
    folder: Path, sources: Mapping[str, str], products: Mapping[str, Callable[[BinaryIO], object]]
) -> None:
    """Nothing is replaced until everything has been written."""
    stale = untouched_files(folder) - sources.keys()
    manifest = "".join(f"{_digest(text.encode())}  {name}\n" for name, text in sources.items())
    try:
        (folder / "src").mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            for name, text in {_MANIFEST: manifest, **sources}.items():
                file = files.enter_context(replacing(folder / name, durable=False))
                file.write(text.encode())
                file.flush()
            for name, write in products.items():
                write(files.enter_context(replacing(folder / name, durable=False)))
        for name in stale:
            (folder / name).unlink()
    except OSError as error:
        raise Error(f"{folder}: cannot write it: {error.strerror or error}") from None
