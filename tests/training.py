"""What the tests of training share: a small net on a database, and solver files."""

from pathlib import Path

import numpy as np

from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database
from helpers import conv, fully_connected, inputs, layer, pool, write

XAVIER = 'weight_filler { type: "xavier" }'


def data_layer(phase, settings):
    source = f'data_param {{ source: "db" backend: LMDB batch_size: 4 {settings} }}'
    transform = "transform_param { scale: 0.01 mean_value: 128 crop_size: 4 mirror: true }"
    return layer("Data", "", "data label", f"include {{ phase: {phase} }} {source} {transform}")


# With all that a resumed run must pick up: shuffling, crops, dropout and running statistics.
NET = (
    'name: "Small"\n'
    + data_layer("TRAIN", "shuffle: true")
    + data_layer("TEST", "")
    + fully_connected("data", "hidden", 6, XAVIER)
    + layer("BatchNorm", "hidden", "hidden", name="norm")
    + layer("Dropout", "hidden", "hidden", name="drop")
    + fully_connected("hidden", "score", 3, XAVIER)
    + layer("SoftmaxWithLoss", "score label", "loss")
    + layer("Accuracy", "score label", "accuracy", "include { phase: TEST }")
)


HEAD = fully_connected("top", "score", 3, XAVIER) + layer("SoftmaxWithLoss", "score label", "loss")
# With every kind of kernel that a convolutional net's gradient needs.
DEEP = (
    inputs(data=(4, 3, 9, 9), label=(4,))
    + conv("data", "a", 8, f"kernel_size: 3 pad: 1 bias_term: false {XAVIER}")
    + layer("BatchNorm", "a", "a", name="norm")
    + layer("ReLU", "a", "a", name="relu")
    + layer("LRN", "a", "b", "lrn_param { alpha: 1 }")
    + conv("b", "c", 8, f"kernel_size: 3 stride: 2 pad: 1 group: 8 {XAVIER}")
    + conv("c", "d", 12, f"kernel_size: 3 stride: 2 pad: 2 group: 2 {XAVIER}")
    + pool("d", "e", "kernel_size: 2")
    + pool("e", "top", "pool: AVE kernel_size: 2")
    + HEAD
)


def write_solver(**settings):
    """Values are spelt as in a prototxt; None leaves a field out."""
    usual = {"net": '"net.prototxt"', "base_lr": 0.05, "lr_policy": '"fixed"', "momentum": 0.5, "random_seed": 1}
    lines = [f"{field}: {value}" for field, value in (usual | settings).items() if value is not None]
    return write("solver.prototxt", "\n".join(lines))


def write_net_and_data():
    generator = np.random.default_rng(0)
    with new_database("db", "lmdb") as database:
        for index in range(22):
            database.put(
                f"{index:02}", encode_datum(generator.integers(256, size=(1, 5, 5), dtype=np.uint8), index % 3)
            )
    write("net.prototxt", NET)


def weights_of(net):
    return {f"{name}[{i}]": blob.data.copy() for name, blobs in net.params.items() for i, blob in enumerate(blobs)}


def snapshots():
    return sorted(path.name for path in Path().glob("*_iter_*"))


def messages(log):
    return [line.partition("] ")[2] for line in log.splitlines()]
