"""Making `caffe` a second name for this package."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from demitasse.support.errors import Error


class _Alias:
    """Finds and loads `caffe.x` as the very module `demitasse.caffe.x`, so that no class or setting exists twice."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "caffe" or find_spec(f"demitasse.{name}") is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        """A placeholder will do. Were the real module returned, importing would overwrite its `__spec__`."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = import_module(f"demitasse.{placeholder.__name__}")


_ALIAS = _Alias()


def install() -> None:
    """From now on `import caffe` gives `demitasse.caffe` in this process, whatever is on `sys.path`."""
    ours = import_module("demitasse.caffe")
    if (present := sys.modules.setdefault("caffe", ours)) is not ours:
        raise Error(f"another caffe is already imported, {present!r}; call install() before the first `import caffe`")
    if _ALIAS not in sys.meta_path:
        sys.meta_path.insert(0, _ALIAS)
