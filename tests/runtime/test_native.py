import os
import sys

import pytest

from helpers import inputs, layer, python, write


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's loader")
def test_code_stays_loaded_while_python_exits(folder):
    """Workers spin for a moment after a run, and would crash the process if their code went away."""
    write("net.prototxt", inputs(x=(1, 4)) + layer("ReLU"))
    script = "import demitasse; demitasse.compile('net.prototxt')([[1, 2, 3, 4]])"
    done = python("-c", script, env=os.environ | {"LD_DEBUG": "files"})
    ours = [line for line in done.stderr.splitlines() if "/demitasse-" in line and ".so" in line]
    assert done.returncode == 0 and any("generating link map" in line for line in ours)
    assert not any("destroying link map" in line for line in ours)
