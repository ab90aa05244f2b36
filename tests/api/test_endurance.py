"""A quick slice of scripts/check_endurance.py, with forks, Ctrl-C and the limits."""

import gc
import multiprocessing
import runpy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import demitasse
from demitasse.runtime import cpu_executor
from helpers import ROOT, SMALL_NET, assert_close, conv, inputs, layer, model, normal, refused, write

X = normal(2, 3, 8, 8)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize("sides", [[(8, 8)] * 1100, [(h, w) for h in range(3, 36) for w in range(3, 36)]])
def test_no_objects_pile_up(folder, sides):
    def objects():
        gc.collect()
        return len(gc.get_objects())

    grown = runpy.run_path(str(ROOT / "scripts/check_endurance.py"))["growth"](sides, objects, len(sides) - 512)
    assert max(grown.values()) < 256, grown


def test_threads_that_each_bring_new_sizes(folder):
    files = model(folder, SMALL_NET)
    net, arrays = files.compile(threads=2), [normal(1 + n % 3, 3, 6 + n, 30 - n) for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(arrays, pool.map(net, arrays), strict=True):
            assert_close(result, files.expected({"data": x}))


@on_linux
def test_a_child_forked_while_another_thread_is_in_the_net(folder):
    files = model(folder, SMALL_NET)
    net = files.compile(threads=2)
    net(X)
    child = multiprocessing.get_context("fork").Process(target=lambda: files.check(net, data=X), daemon=True)
    holder = threading.Thread(target=net._lock.acquire)
    holder.start()
    holder.join()
    child.start()
    child.join(30)
    assert child.exitcode == 0


@on_linux
def test_idle_workers_sleep(folder):
    def states():
        tasks = (task for task in Path("/proc/self/task").iterdir() if task.name != str(threading.get_native_id()))
        return sorted((task / "stat").read_text().rpartition(")")[2].split()[0] for task in tasks)

    model(folder, inputs(x=(1, 16, 40, 40)) + conv("x", "y", 16)).compile(threads=3)(normal(1, 16, 40, 40))
    assert any(time.sleep(0.05) or set(states()) == {"S"} for _ in range(200))


def test_a_long_run_comes_back_to_python_and_survives_ctrl_c(folder, monkeypatch):
    calls, call = [], cpu_executor.CpuExecutor._call

    def interrupted_once(*arguments):
        run = call(*arguments)

        def counted():
            calls.append(run())
            if len(calls) == 2:
                raise KeyboardInterrupt

        return counted

    files = model(folder, SMALL_NET)
    files.compile().save("net.plan")
    net = demitasse.load("net.plan")
    monkeypatch.setattr(cpu_executor, "_SMALL_ARENA", 0)
    monkeypatch.setattr(cpu_executor, "_OPERATIONS_PER_CALL", 1)
    monkeypatch.setattr(cpu_executor.CpuExecutor, "_call", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        net(X * 2)
    files.check(net, data=X)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("layer {}\n" * 100_001, "too many layers; the limit is 100,000", id="layers"),
        ("a {" * 33, "nested too deeply; the limit is 32"),
        (inputs(x=(1,) * 33), "33 axes; the limit is 32"),
        (inputs(x=(2**16, 2**15)), "more than 2,147,483,647 elements"),
        (inputs(x=(0, 2**40, 2**40)), "more than 2,147,483,647 elements"),
        (inputs(x=(1, 2**20, 1, 1)) + conv("x", "y", 2**20), "the limit is 2147483647"),
        (
            inputs(x=(10**6, 1, 1), c=(10**6, 1)) + layer("RNN", "x c", "y", "recurrent_param { num_output: 1 }"),
            "10000",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_limits(folder, text, cause):
    with refused("net.prototxt", cause):
        demitasse.compile(write("net.prototxt", text))
