import pytest

import demitasse
import emulator
from demitasse import caffe
from demitasse.runtime import gpu


@pytest.fixture
def emulated(monkeypatch):
    """The stand-in for CuPy, whose `calls` counts what the GPU is asked to do."""
    emulator.install(monkeypatch.setattr)
    emulator.cupy.calls.clear()
    yield emulator.cupy
    caffe.set_mode_cpu()
    gpu.open_gpu.cache_clear()


@pytest.fixture(params=["emulated", "real"])
def cupy(request):
    if request.param == "emulated":
        yield request.getfixturevalue("emulated")
        return
    try:
        gpu.gpu_count()
    except demitasse.Error as error:
        pytest.skip(str(error).partition(":")[0])
    yield gpu._cupy()
    caffe.set_mode_cpu()
