"""Break every write that the commands make, and check that nothing is lost.

    python scripts/check_writes.py [--cuts N] [JOB...]

A job is a command that replaces an earlier one's files. It runs in a forked child, once for each fault at each of its
file operations: the process is killed there, or the operation fails, or from there on no file can grow past a size,
which either fails the write that crosses it or kills the process in that write. N such sizes are tried.
Afterwards each file must be the old one or the whole new one, and the command must work when it is run again.
"""

import argparse
import errno
import io
import itertools
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from demitasse.commands.main import main
from demitasse.export.c import binaries

HEAD = """
layer { name: "y" type: "InnerProduct" bottom: "data" top: "y"
        inner_product_param { num_output: 40 weight_filler { type: "xavier" } } }
"""
DEPLOY = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }' + HEAD
TRAIN = f"""
layer {{ name: "data" type: "Data" top: "data" top: "label" transform_param {{ scale: 0.004 }}
         data_param {{ source: "db" backend: LMDB batch_size: 4 }} }}
{HEAD}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "y" bottom: "label" top: "loss" }}
"""
OUTPUT = 'layer { name: "out" type: "HDF5Output" bottom: "y" bottom: "label" hdf5_output_param { file_name: "y.h5" } }'
SOLVER = 'net: "train.prototxt" base_lr: 0.01 lr_policy: "fixed" max_iter: 1 random_seed: {} snapshot_prefix: "{}" '
WEIGHTS = "w{0}_iter_1.caffemodel"
MODEL = f"--model deploy.prototxt --weights {WEIGHTS} --mean 0"

# With 0 in place of {0} it makes the old files, and with 1 the new.
JOBS = {
    "snapshot": "train -solver binary{0}.prototxt",
    "hdf5-snapshot": "train -solver hdf5{0}.prototxt",
    "plan": f"compile deploy.prototxt --weights {WEIGHTS} -o net.plan",
    "lmdb": "convert_imageset ./ list.txt lmdb{0}",
    "leveldb": "convert_imageset --backend leveldb ./ list.txt leveldb{0}",
    "extracted": f"extract_features {WEIGHTS} train.prototxt y extracted{{0}} 3 lmdb",
    "mean": "compute_image_mean db mean.binaryproto",
    "outputs": f"run bare.plan --weights {WEIGHTS} --input x.npy -o out.npz",
    "npy-features": f"features 0.png 1.png {MODEL} --blobs y -o features.npy",
    "hdf5-features": f"features 0.png 1.png {MODEL} --blobs y -o features.h5",
    "hdf5-output": f"test -model output.prototxt -weights {WEIGHTS} -iterations 1",
    "onnx": f"export deploy.prototxt --weights {WEIGHTS} --format onnx --no-check -o net.onnx",
    "c": f"export deploy.prototxt --weights {WEIGHTS} --format c --threads 1{{0}} -o library",
    "model": "models get bvlc_alexnet --no-weights -o model{0}",
    "page": "inspect deploy.prototxt --shape data=1{0},3,8,8 --html page.html",
}
OPERATIONS = ("os.chmod", "os.link", "os.mkdir", "os.remove", "os.rename")
KILLED = (-signal.SIGKILL, -signal.SIGXFSZ)


def command(line):
    """Its exit status, and what it printed."""
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        return main(line.split()), printed.getvalue()


def succeed(line):
    status, printed = command(line)
    assert not status, f"{line}: {printed}"


def write_inputs():
    generator = np.random.default_rng(0)
    for index in range(12):
        Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(f"{index}.png")
    np.save("x.npy", generator.random((30, 3, 8, 8)))
    texts = {"list.txt": "".join(f"{index}.png {index}\n" for index in range(12))}
    texts |= {"deploy.prototxt": DEPLOY, "train.prototxt": TRAIN, "output.prototxt": TRAIN + OUTPUT}
    for seed in range(2):
        texts[f"w{seed}.prototxt"] = SOLVER.format(seed, f"w{seed}")
        texts[f"binary{seed}.prototxt"] = SOLVER.format(seed, "net")
        texts[f"hdf5{seed}.prototxt"] = SOLVER.format(seed, "net") + "snapshot_format: HDF5"
    for name, text in texts.items():
        Path(name).write_text(text)
    succeed("convert_imageset ./ list.txt db")
    succeed("compile deploy.prototxt -o bare.plan")
    for seed in range(2):
        succeed(f"train -solver w{seed}.prototxt")


def files():
    """LevelDB's own log has the time in it."""
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "LOG"}


def restore(contents):
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, data in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def strike(kind, size):
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "fail":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if kind == "fill" else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def run_with_fault(action, number, kind, size=0):
    """The exit status of a child that meets the fault at its operation of this number; None if it has fewer."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return None if status == 100 else status
    operations = itertools.count()

    def watch(event, arguments):
        writes = event in OPERATIONS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and next(operations) == number:
            strike(kind, size)

    def unraisable(report):
        print(f"{report.exc_value!r} was printed and ignored in {report.object}", file=sys.__stderr__)
        os._exit(102)

    try:
        signal.alarm(60)
        sys.unraisablehook = unraisable
        sys.addaudithook(watch)
        status = action()
        os._exit(status if next(operations) > number else 100)
    finally:
        traceback.print_exc(-4, file=sys.__stderr__)
        os._exit(101)


def faults(action, sizes, reset):
    """Each fault's description and the exit status that it brought, with the files as it left them."""
    for kind, size in [("kill", 0), ("fail", 0), *itertools.product(("fill", "kill in a write"), sizes)]:
        for number in itertools.count():
            reset()
            if (status := run_with_fault(action, number, kind, size)) is None:
                break
            yield f"{kind} at operation {number}, {size} bytes", status


def losses(line, status, old, new):
    now = files()
    whole = {name: data for name, data in now.items() if ".partial-" not in name}
    if status not in (0, 1, *KILLED):
        yield f"it ended with status {status}"
    if status not in KILLED and whole != now:
        yield "it left a partial file"
    if status == 0 and whole != new:
        yield "it reported success, but its files differ"
    for name in old.keys() | whole.keys():
        if whole.get(name, 0) not in (old.get(name), new.get(name)):
            yield f"{name} is neither the old file nor the new"
    if whole != new:
        status, printed = command(line)
        if status or not new.items() <= files().items():
            yield f"running it again does not mend it: {printed}"


def linking_once():
    """Linking an export would take most of the time, and writes none of its files."""
    run_tool, made = binaries.run_tool, {}

    def remembering(*arguments):
        key = *arguments[0], *arguments[1].values()
        return made.get(key) or made.setdefault(key, run_tool(*arguments))

    return patch.object(binaries, "run_tool", remembering)


def check(job, cuts):
    """In a folder from `write_inputs`: the number of faults injected, and what went wrong."""
    inputs, line = files(), JOBS[job].format(1)
    succeed(JOBS[job].format(0))
    old = files()
    succeed(line)
    new = files()
    largest = max(len(data) for name, data in new.items() if name not in inputs)
    sizes = [int(size) for size in np.linspace(largest - 1, 0, cuts)]
    count, problems = 0, []
    for fault, status in faults(lambda: command(line)[0], sizes, lambda: restore(old)):
        problems += [f"{job}, {fault}: {loss}" for loss in losses(line, status, old, new)]
        count += 1
    restore(inputs)
    return count, problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--cuts", type=int, default=3, metavar="N")
    arguments, wrong = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder), linking_once():
        write_inputs()
        for job in arguments.jobs:
            count, problems = check(job, arguments.cuts)
            print(*problems, f"{job}: {count} faults, {len(problems)} problems", sep="\n", flush=True)
            wrong += len(problems)
    sys.exit(bool(wrong))
