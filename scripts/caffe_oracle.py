"""Real Caffe's answers, for campaign.py, which runs this under Caffe's own Python. That may be as old as 3.6.

Each line of input names a folder that holds a question. The answer is written beside it, and an exit status printed.
"""

import os
import sys
import types

import numpy as np

sys.modules["caffe.io"] = types.ModuleType("io")  # whose imports take seconds
import caffe  # noqa: E402


def answer():
    is_step = os.path.exists("solver.prototxt")
    solver = caffe.get_solver("solver.prototxt") if is_step else None
    net = solver.net if is_step else caffe.Net("net.prototxt", caffe.TEST)
    if net.params:
        net.copy_from("net.caffemodel")
    for name, array in np.load("data.npz").items():
        net.blobs[name].data[...] = array
    if is_step:
        solver.step(1)
    else:
        net.forward()
    results = {name: net.blobs[name].data for name in net.outputs}
    for name, blobs in net.params.items() if is_step else ():
        for index, blob in enumerate(blobs):
            results.update({f"{name}[{index}]": blob.data, f"{name}[{index}] update": blob.diff})
    np.savez("answer.npz", **results)


for line in sys.stdin:
    if not os.fork():  # Caffe ends the process at whatever it refuses
        os.chdir(line.rstrip("\n"))
        os.dup2(os.open("caffe.log", os.O_WRONLY | os.O_CREAT), 2)
        answer()
        os._exit(0)
    print(os.wait()[1], flush=True)
