"""Writing an export into a folder without destroying anything of the user's."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from operator import methodcaller
from pathlib import Path
from typing import BinaryIO

from demitasse.support.errors import Error
from demitasse.support.files import replacing, writing

_MANIFEST = "src/SHA256SUMS"  # of the sources as they were exported, so that a later export can tell them from edits


def _contents(path: Path) -> bytes:
    """Of an output, which `read_bytes` would protect as an input."""
    with writing(path):
        return path.read_bytes()


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def untouched_files(folder: Path) -> set[str]:
    """The sources that an earlier export left here, and that nobody has changed since."""
    if not (folder / _MANIFEST).is_file():
        return set()
    listed = set(_contents(folder / _MANIFEST).decode(errors="replace").splitlines())
    paths = [path for pattern in ("*.h", "*.c", "*.txt", "Makefile", "src/*.[ch]") for path in folder.glob(pattern)]
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return {name for name in names if f"{_digest(_contents(folder / name))}  {name}" in listed}


def refuse_losses(folder: Path, name: str, sources: Mapping[str, str], products: Collection[str]) -> None:
    """`products` can be rebuilt, so they may be replaced wherever the header of this `name` was exported before."""
    # An export that was cut short may have left sources that no manifest lists yet.
    present = [file for file in sources if (folder / file).is_file()]
    ours = untouched_files(folder) | {file for file in present if _contents(folder / file) == sources[file].encode()}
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
    writers: dict[str, Callable[[BinaryIO], object]] = {_MANIFEST: methodcaller("write", manifest.encode()), **products}
    writers |= {name: methodcaller("write", text.encode()) for name, text in sources.items()}
    with writing(folder):
        (folder / "src").mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:  # they take their names in reverse, so the manifest is last
            for name, write in writers.items():
                write(file := files.enter_context(replacing(folder / name, durable=False)))
                file.flush()
        for name in stale:
            (folder / name).unlink()
