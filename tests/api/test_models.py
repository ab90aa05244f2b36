import math

import numpy as np
import pytest

import demitasse
from demitasse import caffe, models
from demitasse.caffe.proto import caffe_pb2
from demitasse.runtime.data.databases import new_database
from helpers import ROOT, lowered, model, normal, python, refused, write

# Numbers in the published nets, with BatchNorm's statistics.
SIZES = {
    "alexnet": 60_965_224,
    "caffenet": 60_965_224,
    "cifar10_full": 89_578,
    "cifar10_quick": 145_578,
    "googlenet": 6_998_552,
    "lenet": 431_080,
    "mobilenet_v1": 4_253_891,
    "mobilenet_v2": 3_540_189,
    "rcnn": 57_687_624,
    "resnet50": 25_610_269,
    "torch_resnet18": 11_689_512 + 9_600 + 20,  # PyTorch's count, the statistics, and their weights
    "torch_resnet50": 25_557_032 + 53_120 + 53,
    "vgg16": 138_357_544,
}


def shapes(net):
    return {slots.layer: slots.shapes for slots in lowered(write("net.prototxt", str(net)))[1].slots}


@pytest.mark.parametrize("name", SIZES)
def test_sizes(folder, name):
    assert sum(math.prod(shape) for blobs in shapes(models.MODELS[name]()).values() for shape in blobs) == SIZES[name]


@pytest.mark.parametrize(
    ("depth", "last"), [(18, "res4b"), (34, "res4f"), (50, "res4f"), (101, "res4b22"), (152, "res4b35")]
)
def test_resnets_are_as_deep_as_their_names(depth, last):
    layers = models.MODELS[f"resnet{depth}"]().layer
    weighted = [layer.name for layer in layers if layer.type in ("Convolution", "InnerProduct")]
    assert sum("branch1" not in name for name in weighted) == depth
    assert next(layer.bottom for layer in layers if layer.name == "res5a_branch1") == [last]


@pytest.mark.parametrize("name", ["caffenet", "googlenet", "mobilenet_v2", "resnet18"])
def test_trained_weights_fit_the_deploy_net(folder, name):
    deploy, training = (shapes(models.MODELS[name](2, classes=7, train=train)) for train in (False, True))
    assert deploy.items() <= training.items() and [*deploy.values()][-1][-1] == (7,)
    assert len(training) - len(deploy) == (6 if name == "googlenet" else 0)  # its two side classifiers


@pytest.mark.parametrize(("name", "side"), [("cifar10_full", 32), ("mobilenet_v1", 32)])
def test_compiled_nets_match_the_evaluator(folder, name, side):
    net = models.MODELS[name](classes=10)
    net.layer[0].input_param.shape[0].dim[2:] = [side, side]
    made = model(folder, str(net))
    made.check(made.compile(), data=normal(1, 3, side, side))


def test_lenet_learns_from_a_database(folder):
    images = np.random.default_rng(0).integers(256, size=(8, 1, 28, 28), dtype=np.uint8)
    with new_database("db", "lmdb") as database:
        for label, image in enumerate(images):
            database.put(b"%d" % label, caffe.io.array_to_datum(image, label).SerializeToString())
    net = models.lenet(data=[models.database("db", 8, phase, scale=1 / 256) for phase in ("train", "test")])
    settings = caffe_pb2.SolverParameter(net_param=net, base_lr=0.01, momentum=0.9, lr_policy="fixed", random_seed=1)
    solver = demitasse.Solver(write("solver.prototxt", str(settings)))
    assert solver.step() > 1 and solver.step(60) < 0.1
    solver.net.save("weights")
    deployed = demitasse.compile(write("deploy.prototxt", str(models.lenet(8))), "weights")
    assert deployed(data=images / 256)["prob"].argmax(axis=1).tolist() == list(range(8))


def test_refusals():
    with refused("batch (0)"):
        models.lenet(0)
    with refused('must make "data" and "label"'):
        models.lenet(data=caffe.layers.Input().to_proto().layer)


@pytest.mark.parametrize("benchmark", ["inference", "training"])
def test_benchmarks_run(benchmark):
    result = python(ROOT / "benchmarks" / f"{benchmark}.py", "lenet", "--batch", 8, "--seconds", 0)
    assert result.returncode == 0 and result.stdout.splitlines()[1].startswith("lenet"), result.stderr
