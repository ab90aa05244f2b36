import os
import shutil
import tempfile
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("helpers", "poison", "trials")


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
def poisoned_memory():
    from poison import poisoned_allocations, poisoned_steps

    with poisoned_allocations(), poisoned_steps():
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, so that messages hold short paths."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
