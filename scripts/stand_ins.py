"""Small stand-ins for the files and arrays that the manual's examples name. `check_manual.py` runs them on these."""

import gzip
import itertools
import struct
from pathlib import Path

import numpy as np

_random = np.random.default_rng(0)
image = _random.integers(256, size=(48, 48, 3), dtype=np.uint8)
rgb_images = _random.integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
images, labels = rgb_images.transpose(0, 3, 1, 2) / 255, np.arange(4)
held_out = [{"data": images, "label": labels}]
generator = all_batches = itertools.cycle(held_out)

_LAYERS = """
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
        convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "conv1" top: "pool" pooling_param { pool: AVE global_pooling: true } }
layer { name: "fc7" type: "InnerProduct" bottom: "pool" top: "fc7"
        inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
"""
_INPUT = 'layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [4, 3, 32, 32] } } }'
_LABEL = 'layer { name: "label" type: "Input" top: "label" input_param { shape { dim: 4 } } }'
_DATABASE = """layer { name: "data" type: "Data" top: "data" top: "label" transform_param { scale: 0.004 }
                       data_param { source: "val_lmdb" backend: LMDB batch_size: 4 } }"""
_LOSS = """layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc7" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "fc7" bottom: "label" top: "accuracy" }"""
_DEPLOY = f'name: "LeNet" {_INPUT}{_LAYERS}layer {{ name: "prob" type: "Softmax" bottom: "fc7" top: "prob" }}'
_SOLVER = 'base_lr: 0.01 lr_policy: "fixed" max_iter: 200 test_iter: 1 test_interval: 100 snapshot_prefix: "net"'


def _write(name: str, contents: str | bytes) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def _write_pictures() -> None:
    from PIL import Image
    from skimage.data import chelsea

    cat = Image.fromarray(chelsea()).reduce(3)
    in_folders = [f"{folder}/00{n}.jpg" for folder in ("flowers/rose", "flowers/tulip", "street") for n in range(5)]
    for name in ("PHOTO.jpg", "cat.png", "cat.jpg", "new.jpg", "street.jpg", "photos/cat.jpg", *in_folders):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        cat.save(name)
    _write("train.txt", "cat.jpg 0\n")
    _write("labels.txt", "\n".join("abcdefghij"))
    rows = [f"{name},cat,10,10,120,90" for name in in_folders[-5:]]
    _write("boxes.csv", "\n".join(["filename,label,xmin,ymin,xmax,ymax", *rows]))


def _write_data_sets() -> None:
    np.save("images.npy", images)
    _write("IN.raw", images.astype(np.float32).tobytes())
    _write("data_batch_1.bin", bytes(1 + 3 * 32 * 32))
    _write("train-images-idx3-ubyte.gz", gzip.compress(struct.pack(">4I", 0x803, 1, 28, 28) + bytes(28 * 28)))
    _write("train-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 0x801, 1) + bytes(1)))


def _write_nets() -> None:
    import demitasse
    from demitasse import caffe, models
    from demitasse.commands.main import main

    caffe.init_log(1)
    main(["import_dataset", "cifar10", "data_batch_1.bin", "val_lmdb"])
    _write("deploy.prototxt", _DEPLOY)
    _write("resnet50.prototxt", str(models.resnet50()))
    _write("val.prototxt", _DATABASE + _LAYERS + _LOSS)
    _write("solver.prototxt", f'net: "val.prototxt" {_SOLVER}')
    _write("arrays_solver.prototxt", f"net_param {{ {_INPUT}{_LABEL}{_LAYERS}{_LOSS} }} {_SOLVER}")
    solver = demitasse.Solver("solver.prototxt")
    solver.step(100)
    solver.snapshot()
    for name in ("net", "pretrained", "res10", "small/weights"):
        _write(f"{name}.caffemodel", Path("net_iter_100.caffemodel").read_bytes())
    _write("small/deploy.prototxt", _DEPLOY)
    _write("small/model.json", '{"scale": 0.004}')
    demitasse.compile("deploy.prototxt", "net.caffemodel").save("net.plan")


if __name__ == "__main__":
    _write_pictures()
    _write_data_sets()
    _write_nets()
    Path("Documents/MATLAB").mkdir(parents=True)
