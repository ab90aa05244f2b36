"""Export as a C library: a plan's own kernels and runner, and C in place of the Python that fills in its table."""

import re
from operator import methodcaller
from pathlib import Path

from demitasse.codegen.libraries import Progress
from demitasse.export.c.binaries import build_binaries
from demitasse.export.c.folder import refuse_losses, write_folder
from demitasse.export.c.sources import Library, render_sources
from demitasse.export.c.weights import WeightsFile
from demitasse.net import Net
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, refuse_overwriting


def _identifier(text: str) -> str:
    name = re.sub("[^a-z0-9]+", "_", text.lower()).strip("_")
    return name if name[:1].isalpha() else f"net_{name}".rstrip("_")


def to_c(net: Net, folder: StrPath, *, name: str | None = None, progress: Progress | None = None) -> str:
    """Write a net, compiled or loaded, as a folder that C and C++ programs use without Python.

    `name` starts the names of its files, functions and constants. It is returned, and is by default made from the
    net's own. An earlier export in the folder is replaced, unless its sources were edited.
    """
    origin, folder = net._origin, Path(folder)
    if name is not None and not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise Error(f"name {quoted(name)} must be a C identifier: a letter, then letters, digits and underscores")
    if net.plan.platform.is_gpu:
        raise Error(f"{origin.path}: a C library runs on the CPU; for a GPU, save a plan")
    with net._lock:
        stored = origin.export(net._state, with_code=False)
        if stored.fallbacks:
            raise Error(f"{origin.path}: a C library is for one target; choose the lowest that your machines have")
        if stored.prepared is None:
            raise Error(f"{origin.path}: a C library comes with its weights; give them with --weights (weights=)")
        library = Library(name or _identifier(stored.plan.name or Path(origin.path).stem), stored.plan, origin.threads)
        weights = WeightsFile.of(stored.plan, stored.prepared, stored.state)
        sources, weights_file = render_sources(library, weights), f"{library.name}.weights"
        refuse_overwriting(folder / weights_file, *origin.sources)
        refuse_losses(folder, library.name, sources, [library.static, library.shared, weights_file])
        binaries = build_binaries(library, sources, progress)
        writers = {path: methodcaller("write", code) for path, code in binaries.items()}
        write_folder(folder, sources, {**writers, weights_file: weights.write})
    return library.name
