"""Fine-tuning a classifier on a folder for each class."""

import os
import random
from typing import Any, NamedTuple

from demitasse import models
from demitasse.apps.classify import Classifier
from demitasse.apps.image_model import ImageModel
from demitasse.apps.photos import find_photos, read_photo
from demitasse.apps.preprocessing import Pixels
from demitasse.apps.streams import Progress, Report, loading, warn
from demitasse.apps.training import Run, Training
from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database
from demitasse.support.errors import Error, listed, printable
from demitasse.support.files import StrPath, write_text


class Result(NamedTuple):
    model: ImageModel
    right: int  # of the held-out pictures
    held_out: int


def _classes(folder: StrPath) -> dict[str, list[str]]:
    try:
        entries = sorted((entry.name, entry.path) for entry in os.scandir(folder) if entry.is_dir())
    except OSError as error:
        raise Error(f"{folder}: cannot read it: {error.strerror}") from None
    classes = {name: list(find_photos([path])) for name, path in entries if not name.startswith(".")}
    classes = {name: paths for name, paths in classes.items() if paths}
    if len(classes) < 2:
        raise Error(
            f"{folder}: it needs a folder of pictures for each of two or more classes; it has {listed(classes)}"
        )
    return classes


def finetune(
    model: ImageModel,
    pictures: StrPath,
    output: StrPath,
    training: Training,
    *,
    mirror: bool = True,
    report: Report = warn,
    progress: Progress | None = None,
) -> Result:
    """Make the folder `output`: a model of the classes in `pictures`, its plan, and all that it was trained with."""
    classes, run = _classes(pictures), Run(model, output, training)
    names, steps = [printable(name) for name in classes], run.model.preprocessing
    learned: list[tuple[str, int]] = []
    held_out: dict[str, int] = {}
    for label, paths in enumerate(classes.values()):
        to_learn, to_hold = training.split(paths)
        learned += [(path, label) for path in to_learn]
        held_out |= dict.fromkeys(to_hold, label)
    random.Random(training.seed).shuffle(learned)
    _, height, width = steps.shape
    # A data layer crops only squares.
    crop: dict[str, Any] = {"crop_size": height} if steps.resize and height == width else {}

    def load(example: tuple[str, int]) -> Pixels:
        pixels = steps.resized(read_photo(example[0], steps.side))
        return pixels if crop else steps.centre(pixels)

    with run.in_folder() as folder:
        unseen = dict(enumerate(names))
        with new_database(folder / "train_lmdb", "lmdb") as database:
            for index, ((_, label), pixels) in enumerate(loading(load, learned, report, 32, training.threads)):
                database.put(f"{index:08}", encode_datum(pixels, label))
                unseen.pop(label, None)
        if unseen:
            raise Error(f"{pictures}: no picture to learn {listed(unseen.values())} from can be read")
        write_text(folder / "held_out.txt", "".join(f"{path} {label}\n" for path, label in held_out.items()))
        data = models.database(
            folder / "train_lmdb", training.batch, "train", mirror=mirror, **crop | steps.transform()
        )
        trained, plan = run.train(data, names, progress)
    guesses = Classifier(trained, threads=training.threads, net=plan).files(held_out, 1, report)
    marks = [best.number == held_out[path] for path, (best,) in guesses]
    return Result(trained, sum(marks), len(marks))
