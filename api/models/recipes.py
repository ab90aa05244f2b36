"""How the ImageNet models were trained: their data layers and their solvers' settings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from demitasse.models.builder import Model, database, windows
from demitasse.protos.schema import Message, message_class

_VALIDATION_IMAGES, _TEST_BATCH = 50_000, 50


@dataclass(frozen=True)
class Recipe:
    batch: int
    settings: dict[str, Any]  # the solver's
    data_layer: Callable[..., Message] = database
    sources: tuple[str, str] = ("train_lmdb", "val_lmdb")

    def net(self, model: Model, **transform: Any) -> Message:
        """train_val.prototxt. `transform` has the mean and the scale."""
        transform["crop_size"] = model.image[1]
        train = self.data_layer(self.sources[0], self.batch, "train", mirror=True, **transform)
        return model(data=[train, self.data_layer(self.sources[1], _TEST_BATCH, "test", **transform)])

    def solver(self) -> Message:
        """solver.prototxt, to be run in the folder that has the net and the data."""
        shared = {"net": "train_val.prototxt", "momentum": 0.9, "display": 20, "snapshot": 10_000}
        shared |= {"snapshot_prefix": "snapshot", "solver_mode": "GPU"}
        tests = {"test_iter": [_VALIDATION_IMAGES // _TEST_BATCH], "test_interval": 1000}
        return message_class("caffe.SolverParameter")(**shared | tests | self.settings)


def _steps(rate: float, stepsize: int, iterations: int, decay: float, gamma: float = 0.1) -> dict[str, Any]:
    schedule = {"base_lr": rate, "lr_policy": "step", "gamma": gamma, "stepsize": stepsize}
    return schedule | {"max_iter": iterations, "weight_decay": decay}


ALEXNET = Recipe(256, _steps(0.01, 100_000, 450_000, 5e-4))
GOOGLENET = Recipe(32, _steps(0.01, 320_000, 10_000_000, 2e-4, 0.96) | {"test_interval": 4000, "snapshot": 40_000})
RCNN = Recipe(128, _steps(0.001, 20_000, 100_000, 5e-4), windows, ("train_windows.txt", "val_windows.txt"))
RESNET = Recipe(256, _steps(0.1, 150_000, 600_000, 1e-4) | {"test_interval": 5000})  # He et al.'s
