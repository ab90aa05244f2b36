import os
import shutil
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers", "random_nets")

_MARGIN = 64  # floats on either side of an allocation; a whole number of cache lines
_POISON = 0x7FC0BEEF  # a NaN that no arithmetic on ordinary numbers gives


def pytest_configure(config):
    for name in ("DEMITASSE_TUNING", "DEMITASSE_TARGET", "OMP_NUM_THREADS", *(n for n in os.environ if "GLOG_" in n)):
        os.environ.pop(name, None)
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder
        folder = os.environ["DEMITASSE_CACHE"] = tempfile.mkdtemp(prefix="demitasse-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
    for program in (program for mark in item.iter_markers("needs") for program in mark.args):
        if not (shutil.which(program) or find_spec(program)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Arenas and prepared weights start as NaN, between margins that no kernel may write to."""
    from demitasse.runtime import cpu_executor, native, session

    blocks = []

    def allocate(floats, purpose):
        block = native.allocate(floats + 2 * _MARGIN, purpose)
        block.view(np.uint32)[:] = _POISON
        blocks.append((purpose, block.view(np.uint32)))
        return block[_MARGIN:-_MARGIN]

    for module in (cpu_executor, session):
        monkeypatch.setattr(module, "allocate", allocate)
    yield
    for purpose, block in blocks:
        assert (np.r_[block[:_MARGIN], block[-_MARGIN:]] == _POISON).all(), f"a kernel wrote outside {purpose}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, so that messages hold short paths."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
