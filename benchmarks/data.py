"""How fast the Data layer delivers batches, beside Caffe's if its Python is named.

    python benchmarks/data.py [--caffe /path/to/caffe/bin/python]

Each engine runs in a process of its own, in turns, on the same made-up databases, which are in the page cache.
A rate counts the records' pixels, one byte each, before cropping. It is the median over the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from demitasse.protos.datum import encode_datum, encode_file_datum
from demitasse.protos.schema import message_class
from demitasse.runtime.data.databases import new_database
from demitasse.runtime.data.images import encode_image

LARGE, SMALL = (3, 256, 256), (1, 28, 28)
BATCH = 64
AUGMENT = 'crop_size: 227 mirror: true mean_file: "mean"'
CASES = {  # database, backend, transform, a record's shape
    "256x256 raw, LMDB": ("large", "LMDB", AUGMENT, LARGE),
    "256x256 raw, LevelDB": ("large", "LEVELDB", AUGMENT, LARGE),
    "256x256 JPEG, LMDB": ("jpeg", "LMDB", AUGMENT, LARGE),
    "28x28 raw, LMDB": ("small", "LMDB", "scale: 0.00390625", SMALL),
    "28x28 raw, LevelDB": ("small", "LEVELDB", "scale: 0.00390625", SMALL),
}
OURS = """
from demitasse.compiler.data import open_source
from demitasse.protos.text import read_net
step = open_source(read_net("net.prototxt").net.layer[0], "data", True, 0).next
"""
CAFFE = """
import caffe
net = caffe.Net("net.prototxt", caffe.TRAIN)
step = lambda: net._forward(0, 0)
"""
TIMING = """
import time
for _ in range(20):
    step()
count, start, cpu = 0, time.perf_counter(), time.process_time()
while time.perf_counter() - start < {seconds}:
    step()
    count += 1
print((time.perf_counter() - start) / count, (time.process_time() - cpu) / count)
"""


def make_files(records):
    random = np.random.default_rng(0)
    smooth = [Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).resize(LARGE[1:]) for _ in range(16)]
    jpegs = [encode_file_datum(encode_image(np.asarray(image).transpose(2, 0, 1), "jpg"), 0) for image in smooth]
    makers = {
        "large": (records, lambda index: encode_datum(random.integers(0, 256, LARGE, np.uint8), index % 10)),
        "small": (60_000, lambda index: encode_datum(random.integers(0, 256, SMALL, np.uint8), index % 10)),
        "jpeg": (records, lambda index: jpegs[index % len(jpegs)]),
    }
    for name, backend, _, _ in CASES.values():
        count, make = makers[name]
        with new_database(f"{name}_{backend}", backend) as database:
            for index in range(count):
                database.put(f"{index:08}", make(index))
    mean = message_class("caffe.BlobProto")(shape={"dim": (1, *LARGE)}, data=random.uniform(0, 255, LARGE).ravel())
    Path("mean").write_bytes(mean.SerializeToString())


def measure(python, program, seconds):
    """Seconds for a batch: by the clock, and of processor time."""
    command = [python, "-c", program + TIMING.format(seconds=seconds)]
    output = subprocess.check_output(command, env=os.environ | {"GLOG_minloglevel": "2"})
    return [float(word) for word in output.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--caffe", metavar="PYTHON", type=os.path.abspath, help="a Python that can import caffe")
    parser.add_argument("--records", type=int, default=2000, help="of 256x256 (default: 2000, 400 MB)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="for each engine in each round")
    arguments = parser.parse_args()
    engines = {"demitasse": (sys.executable, OURS)} | ({"Caffe": (arguments.caffe, CAFFE)} if arguments.caffe else {})
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_files(arguments.records)
        print(f"{'':22}{'engine':10}{'MB/s':>8}{'ms/batch':>10}{'CPU ms':>9}{'speed-up':>10}")
        for case, (name, backend, transform, shape) in CASES.items():
            Path("net.prototxt").write_text(
                f'layer {{ name: "data" type: "Data" top: "data" top: "label" transform_param {{ {transform} }} '
                f'data_param {{ source: "{name}_{backend}" backend: {backend} batch_size: {BATCH} }} }}'
            )
            rounds = [[measure(*how, arguments.seconds) for how in engines.values()] for _ in range(arguments.rounds)]
            times = np.median(rounds, axis=0)
            ratio = f"{statistics.median(each[-1][0] / each[0][0] for each in rounds):.2f}" if arguments.caffe else ""
            for engine, (wall, cpu) in zip(engines, times, strict=True):
                rate = BATCH * np.prod(shape) / wall / 1e6
                print(f"{case:22}{engine:10}{rate:8.0f}{wall * 1e3:10.3f}{cpu * 1e3:9.3f}{ratio:>10}")
                case = ratio = ""


if __name__ == "__main__":
    main()
