"""Python runs this as it starts under `demitasse python`, and so do the Pythons that a script starts in turn."""

import os
import sys
from contextlib import suppress
from importlib import import_module

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]

with suppress(ModuleNotFoundError):  # an interpreter without demitasse keeps its own caffe
    import_module("demitasse.caffe").install()

# This file hides the installation's own sitecustomize, which must still run.
_this = sys.modules.pop(__name__)
try:
    with suppress(ModuleNotFoundError):
        import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _this)
