"""What fine-tuning a classifier and a detector share: the settings, the folder, and the run from prototxts to plan."""

import logging
import os
import random
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import demitasse
from demitasse.apps import surgery
from demitasse.apps.image_model import WEIGHTS, ImageModel, describe
from demitasse.apps.streams import Progress
from demitasse.protos.schema import Message, message_class
from demitasse.protos.weights import read_weights
from demitasse.runtime.launch import rank_count
from demitasse.runtime.log import GlogFormatter, log
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, refuse_existing, write_text, writing
from demitasse.support.sizes import shape_text

PLAN = "model.plan"


@dataclass(frozen=True)
class Training:
    iterations: int = 200
    batch: int = 32
    rate: float | None = None  # Adam's first; by default 0.0003, or 0.001 from scratch
    size: int | None = None  # another side for the input, if the net ends in global pooling
    freeze: str | None = None  # the last of the layers that stay as they are
    scratch: bool = False  # start from the fillers, not from the model's weights
    hold_out: float = 0.2  # the share of the pictures that is kept for the score
    seed: int = 0
    device: str = "cpu"
    threads: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.hold_out < 1:
            raise Error(f"the share to hold out is {self.hold_out:g}, but must be at least 0 and below 1")
        if min(self.iterations, self.batch) < 1 or self.seed < 0 or not (self.rate is None or self.rate > 0):
            raise Error("the iterations, the batch and the rate must be above 0, and the seed not below")
        if self.scratch and self.freeze:
            raise Error("layers that start from scratch cannot be frozen")

    def split[Example](self, examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
        """Those to learn from, of which there is at least one, and those to hold out."""
        shuffled = random.Random(self.seed).sample(examples, len(examples))
        count = min(round(self.hold_out * len(examples)), len(examples) - 1)
        return shuffled[count:], shuffled[:count]


class Run:
    """Making one checks all that can be checked without data. `model` is the start, at the size to train at."""

    def __init__(self, model: ImageModel, folder: StrPath, training: Training) -> None:
        if rank_count() > 1:
            raise Error("fine-tuning is one process; the solver that it writes runs on several with `demitasse train`")
        refuse_existing(folder)
        self.folder, self._training, steps = Path(folder), training, model.preprocessing
        if training.scratch:
            model = replace(model, weights=None)
        elif model.weights is None:
            raise Error(f"{model.net.path}: there are no weights to start from; give them, or train from scratch")
        model.compile(device=training.device, threads=training.threads)  # a solver would fill what the weights lack
        self._pretrained = {name: len(blobs) for name, blobs in read_weights(model.weights)} if model.weights else {}
        side = training.size
        shape = (steps.shape[0], side, side) if side else steps.shape
        if shape != steps.shape and self._pretrained and (name := surgery.tied_to_size(model)):
            size = shape_text(steps.shape[1:])
            raise Error(f"{model.net.path}: layer {quoted(name)} fixes the input at {size}, so it takes no other size")
        resize = round(steps.resize * max(shape[1:]) / max(steps.shape[1:])) if steps.resize else None
        self.model = replace(model, preprocessing=replace(steps, shape=shape, resize=resize, mean=steps.channel_means))

    @contextmanager
    def in_folder(self) -> Iterator[Path]:
        """Made in place, since prototxts name it. After a failure it stays only if there is a snapshot to resume."""
        with writing(self.folder):
            self.folder.mkdir(parents=True)
        try:
            yield self.folder
        except BaseException:
            if not any(self.folder.glob("*.solverstate")) and not (self.folder / WEIGHTS).exists():
                shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def _solver(self) -> Message:
        training = self._training
        return message_class("caffe.SolverParameter")(
            net=os.fspath(self.folder / "train.prototxt"),
            type="Adam",
            base_lr=training.rate or (1e-3 if training.scratch else 3e-4),
            momentum=0.9,
            lr_policy="poly",
            power=1,
            max_iter=training.iterations,
            display=10,
            average_loss=10,
            snapshot=1000,
            snapshot_prefix=os.fspath(self.folder / "snapshot"),
            random_seed=training.seed,
            solver_mode="CPU" if training.device == "cpu" else "GPU",
        )

    def train(
        self, data: Message, labels: Sequence[str], progress: Progress | None, **detection: Any
    ) -> tuple[ImageModel, demitasse.Net]:
        """Returns the new model, and its plan as loaded from the folder."""
        folder, model, training = self.folder, self.model, self._training
        net = surgery.training_net(model, len(labels), data, self._pretrained, training.freeze)
        write_text(folder / "train.prototxt", net)
        write_text(folder / "solver.prototxt", self._solver())
        describe(folder, surgery.deploy_net(model, len(labels)), labels, model.preprocessing.settings() | detection)
        with _logging_to(folder / "train.log"):
            solver = demitasse.Solver(
                folder / "solver.prototxt", model.weights, device=training.device, threads=training.threads
            )
            solver.param.snapshot_after_train = False
            solver.solve(on_step=lambda at: progress and progress(at.iteration, training.iterations))
        solver.net.save(folder / WEIGHTS)
        del solver  # its memory
        trained = ImageModel.from_folder(folder)
        trained.compile(device=training.device, threads=training.threads).save(folder / PLAN)
        return trained, demitasse.load(folder / PLAN, device=training.device, threads=training.threads)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    with closing(logging.FileHandler(path, errors="backslashreplace")) as handler:
        handler.setFormatter(GlogFormatter())
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)
