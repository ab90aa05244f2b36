"""Check, on Linux, what only a long run shows.

    python scripts/check_endurance.py calls sizes idle interrupts sharing depth

calls, sizes: the growth of the process over 100,000 calls and 10,000 input sizes, through each interface.
idle: the processor time that a net's threads take in the second after a call.
interrupts: how long Ctrl-C takes to end a compile, and a call of many seconds.
sharing: the speed of two processes on the same two cores, against that of one.
depth: the time to compile 10,000 layers, against that of 1,000, each from an empty cache.
"""

import argparse
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

import demitasse
from demitasse import caffe, dnn


def layer(kind, bottoms, top, settings=""):
    blobs = "".join(f'bottom: "{bottom}" ' for bottom in bottoms.split())
    return f'layer {{ name: "{top} {kind}" type: "{kind}" {blobs} top: "{top}" {settings} }}\n'


def residual_net(blocks, channels=8, side=8):
    """The files of a net with five layers to a block."""
    text = layer("Input", "", "b0", f"input_param {{ shape {{ dim: [1, {channels}, {side}, {side}] }} }}")
    window = f'num_output: {channels} kernel_size: 3 pad: 1 weight_filler {{ type: "xavier" }}'
    for block in range(blocks):
        given, inner, result = f"b{block}", f"c{block}", f"b{block + 1}"
        text += layer("Convolution", given, inner, f"convolution_param {{ {window} }}")
        text += layer("Scale", inner, inner) + layer("Bias", inner, inner)
        text += layer("Eltwise", f"{given} {inner}", result) + layer("ReLU", result, result)
    Path("net.prototxt").write_text(text)
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    return "net.prototxt", "net.caffemodel"


def interfaces(files):
    """By name, a function that runs the net on an array."""
    demitasse.compile(*files, dynamic=True).save("net.plan")
    pycaffe, opencv = caffe.Net(*files, caffe.TEST), dnn.readNetFromCaffe(*files)

    def with_pycaffe(x):
        pycaffe.blobs["b0"].reshape(*x.shape)
        pycaffe.forward(b0=x)

    def with_dnn(x):
        opencv.setInput(x)
        opencv.forward()

    return {
        "compile": demitasse.compile(*files),
        "load": demitasse.load("net.plan"),
        "caffe": with_pycaffe,
        "dnn": with_dnn,
    }


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(sides, measure=resident_bytes, warm_up=600):
    """For each interface, over inputs of these heights and widths, once the largest has run and the tables are full."""
    grown, pixels = {}, np.ones(8 * max(height * width for height, width in sides), np.float32)
    for name, run in interfaces(residual_net(1)).items():
        for number, (height, width) in enumerate([max(sides), *sides]):
            if number == warm_up:
                before = measure()
            run(pixels[: 8 * height * width].reshape(1, 8, height, width))
        grown[name] = measure() - before
    return grown


def calls():
    return {name: f"{grown:,} bytes" for name, grown in growth([(8, 8)] * 100_600).items()}


def sizes():
    sides = [(height, width) for height in range(3, 106) for width in range(3, 106)]
    order = np.random.default_rng(0).permutation(len(sides))
    return {name: f"{grown:,} bytes" for name, grown in growth([sides[index] for index in order]).items()}


def idle():
    demitasse.compile(*residual_net(2, 32, 56), threads=4)(np.ones((1, 32, 56, 56)))
    started = time.process_time()
    time.sleep(1)
    return f"{1e3 * (time.process_time() - started):.1f} ms"


def delay_of_interrupt(action, after):
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    started = time.perf_counter()
    with suppress(KeyboardInterrupt):
        action()
        time.sleep(after)
        return "it had ended"
    return f"{time.perf_counter() - started - after:.2f} s"


def interrupts():
    net, x = demitasse.compile(*residual_net(150, 128, 112)), np.ones((16, 128, 112, 112), np.float32)
    os.environ["DEMITASSE_CACHE"] = os.path.abspath("empty")
    compiling = delay_of_interrupt(lambda: net(x[:1]), 1)
    net(x[:1])
    return {"compiling": compiling, "running": delay_of_interrupt(lambda: net(x), 0.5)}


def count_calls(net, x, barrier, counts):
    net(x)
    barrier.wait()
    count, end = 0, time.perf_counter() + 1.5
    while time.perf_counter() < end:
        net(x)
        count += 1
    counts.put(count)


def sharing():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    context, shares = multiprocessing.get_context("fork"), {}
    for channels, side in ((32, 28), (128, 56)):
        net, x = (
            demitasse.compile(*residual_net(10, channels, side), threads=2),
            np.ones((1, channels, side, side), "f"),
        )
        net(x)
        counts = context.SimpleQueue()
        for together in (1, 2):
            barrier = context.Barrier(together)
            processes = [context.Process(target=count_calls, args=(net, x, barrier, counts)) for _ in range(together)]
            for step in ("start", "join"):
                for process in processes:
                    getattr(process, step)()
        alone = counts.get()
        shares[f"{1500 / alone:.1f} ms alone"] = [f"{counts.get() / alone:.0%}" for _ in range(2)]
    return shares


def depth():
    seconds = {}
    for layers in (10, 1000, 10_000):  # the first pays for imports
        files, os.environ["DEMITASSE_CACHE"] = residual_net(layers // 5), os.path.abspath(f"cache{layers}")
        started = time.perf_counter()
        demitasse.compile(*files).save("net.plan")
        seconds[layers] = time.perf_counter() - started
    return f"{seconds[10_000]:.1f} s against {seconds[1000]:.2f} s: {seconds[10_000] / seconds[1000]:.1f} times"


if __name__ == "__main__":
    checks = {check.__name__: check for check in (calls, sizes, idle, interrupts, sharing, depth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=checks)
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"{name}: {checks[name]()}", flush=True)
