"""Graphs, arrays that are already on the GPU, plan files and refusals."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import demitasse
from demitasse.runtime import gpu
from demitasse.runtime.memory import Memory
from demitasse.runtime.plan_file import read_plan
from helpers import (
    ROOT,
    SMALL_NET,
    assert_close,
    caffemodel,
    fully_connected,
    inputs,
    layer,
    model,
    normal,
    python,
    refused,
    write,
)


@pytest.fixture
def files(folder):
    return model(folder, SMALL_NET)


def test_a_pass_is_one_graph_whatever_arrays_it_gets(files, emulated):
    net, batches = files.compile(device="cuda"), [normal(2, 3, 8, 8, seed=seed) for seed in range(5)]
    net(batches[0])
    emulated.calls.clear()
    results = [net(emulated.asarray(x))["prob"] for x in batches]
    assert [emulated.calls[kind] for kind in ("graph", "launch", "download", "wait")] == [5, 0, 0, 0]
    assert emulated.calls["upload bytes"] == 5 * 16  # the two addresses
    for x, y in zip(batches, results, strict=True):
        assert_close(y.get(), files.expected({"data": x})["prob"])


def test_arrays_on_the_gpu_of_any_type_and_on_any_stream(files, cupy):
    net, x = files.compile(device="cuda"), (normal(2, 3, 8, 8) * 9).round()
    for kind in (np.float32, np.int16, np.float64):
        with cupy.cuda.Stream(non_blocking=True):
            assert_close(net(cupy.asarray(x.astype(kind)))["prob"].get(), files.expected({"data": x})["prob"])
    with refused('input "data"', "NumPy"):
        files.compile()(cupy.asarray(x))


def test_pytorch_tensors(files):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    x, net = normal(3, 3, 8, 8), files.compile(device="cuda")
    y = net(torch.from_numpy(x).cuda()[1:])["prob"]
    assert torch.from_dlpack(y).data_ptr() == y.data.ptr
    assert_close(torch.from_dlpack(y).cpu().numpy(), files.expected({"data": x[1:]})["prob"])


def test_large_inputs_from_many_threads(folder, cupy):
    path = write("net.prototxt", inputs(x=(3, 900_001)) + layer("AbsVal"))
    nets, batches = [demitasse.compile(path, device="cuda") for _ in range(2)], normal(4, 3, 900_001)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda net, x: net(x)["y"], nets * 2, batches)), abs(batches))


def test_a_large_input_after_the_main_thread_has_returned(folder):
    write("net.prototxt", inputs(x=(3, 2**20)) + layer("AbsVal"))
    script = f"""
import sys, threading, numpy, demitasse
sys.path.insert(0, {str(ROOT / "tests")!r})
import emulator
emulator.install()
net, x = demitasse.compile("net.prototxt", device="cuda"), numpy.full((3, 2**20), -2)
net(0 * x)
threading.Thread(target=lambda: threading.main_thread().join() or print(net(x)["y"].mean())).start()
"""
    done = python(write("late.py", script))
    assert done.stdout == "2.0\n", done.stderr


def test_the_data_decides_a_size(folder, cupy):
    text = inputs(x=(5, 4), keep=(5,)) + layer("Filter", "x keep", "a") + layer("AbsVal", "a")
    net, x = demitasse.compile(write("net.prototxt", text), device="cuda"), normal(5, 4)
    for keep in np.float32([[1, 0, 1, 1, 0], [0] * 5, [0, 1, 1, 1, 0], [1] * 5, [0, 0, 1, 1, 1]]):
        assert np.array_equal(net(x, keep)["y"], abs(x[keep != 0]))
        assert np.array_equal(net(cupy.asarray(x), keep)["y"].get(), abs(x[keep != 0]))


def test_a_plan_made_without_a_gpu_runs_on_one(files, emulated, monkeypatch):
    with monkeypatch.context() as without:
        without.setattr(emulated.runtime, "driverGetVersion", lambda: 0)
        files.compile(target="sm_90").save("new.plan")
        files.compile(target="sm_80").save("old.plan")
        with refused("new.plan", "driver is not installed"):
            demitasse.load("new.plan")
    files.check(demitasse.load("new.plan", device="cuda:1"), data=normal(3, 3, 8, 8))
    with refused("sm_80", "GPU 0 is sm_90"):
        demitasse.load("old.plan")
    with refused("compiled for sm_90", '"cpu"'):
        demitasse.load("new.plan", device="cpu")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_weights_are_rounded_alike_with_and_without_a_gpu(folder, emulated, monkeypatch, precision):
    files = model(folder, inputs(x=(2, 50)) + fully_connected("x", "y", 20, "bias_term: false"))
    weights = normal(20, 50) * np.logspace(-9, 6, 50, dtype=np.float32)
    weights[0, :6] = 0, 65519, 65520, -np.inf, 1 + 2**-11, 3 * 2**-25
    write(files.caffemodel, caffemodel({"y": [weights]}))
    files.compile(target="sm_90", precision=precision).save("with.plan")
    monkeypatch.setattr(emulated.runtime, "driverGetVersion", lambda: 0)
    gpu.open_gpu.cache_clear()
    files.compile(target="sm_90", precision=precision).save("without.plan")
    (there,), (here,) = (read_plan(name).prepared.values() for name in ("with.plan", "without.plan"))
    assert there.size < weights.size * 1.1 and np.array_equal(there.view(np.uint32), here.view(np.uint32))


def test_refusals_say_what_is_missing(files, emulated, monkeypatch):
    def none():
        raise emulated.CUDARuntimeError(100)

    with refused("there is no GPU 7"):
        files.compile(device="cuda:7")
    with refused('"sm_90" is not for device "cpu"'):
        files.compile(device="cpu", target="sm_90")
    with refused('precision "fp16"', "sm_75"):
        files.compile(target="sm_75", precision="fp16")
    net = files.compile(device="cuda")
    monkeypatch.setattr(emulated, "capacity", 100_000)
    with refused("out of memory", "the whole plan takes", "smaller batch"):
        net(normal(500, 3, 8, 8))
    files.check(net, data=normal(2, 3, 8, 8))
    gpu.open_gpu.cache_clear()
    monkeypatch.setattr(emulated.runtime, "getDeviceCount", none)
    with refused("the driver finds none"):
        files.compile(device="cuda")


def test_without_cupy(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpu, "_cupy", gpu._cupy.__wrapped__)
    gpu.open_gpu.cache_clear()
    with refused("needs CuPy", "`cuda` extra"):
        files.compile(device="cuda")


def test_a_batch_on_its_way_never_lands_in_memory_that_was_freed(emulated):
    device, blob = gpu.open_gpu(0), Memory("data", normal(100))
    blob.on_gpu(device)
    blob.expect(normal(100, seed=1))
    destination = emulated._device_memory[blob._expected.block.ptr]
    del blob
    device.allocate(100, "another net")
    device.finish()
    device._side_stream.synchronize()
    assert (destination.whole == emulated.POISON).all()


def test_every_kernel_but_a_warpgroups_starts_early(folder, emulated):
    text = inputs(x=(200, 300)) + fully_connected("x", "a", 256) + layer("Softmax", "a", "b")
    files = model(folder, text + fully_connected("b", "c", 256) + layer("Softmax", "c", "y"))
    files.compile(device="cuda").save("net.plan")
    net = demitasse.load("net.plan")
    for _ in range(2):
        files.check(net, x=normal(200, 300))
    followers = ["warpgroup" in kernel.algorithm for kernel in net.memory.kernels[1:]]
    assert any(followers)
    assert emulated.calls["early start"] == followers.count(False) > 0
