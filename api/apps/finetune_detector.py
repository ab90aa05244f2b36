"""Fine-tuning an R-CNN detector on pictures with labelled boxes, through a WindowData layer."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from demitasse import models
from demitasse.apps.box_files import Marked, read_boxes
from demitasse.apps.boxes import Boxes, average_precision, overlaps, rescaled
from demitasse.apps.detect import Detector, propose, refuse_outside, search_library, shrunk
from demitasse.apps.image_model import ImageModel
from demitasse.apps.photos import read_photo
from demitasse.apps.streams import Progress, Report, loading, warn
from demitasse.apps.training import Run, Training
from demitasse.runtime.data.source import naming
from demitasse.support.errors import Error
from demitasse.support.files import StrPath, replacing, write_text, writing

_CONTEXT = 16 / 227  # of the input's side, as in the paper
_LEAST_SCORE = 0.01  # that counts towards average precision


class Result(NamedTuple):
    model: ImageModel
    precisions: dict[str, float]  # the average precision of each class that the held-out pictures have
    held_out: int


class _Scene(NamedTuple):
    picture: Image.Image
    objects: Marked
    proposals: Boxes


def _scenes(
    paths: Sequence[str], marks: Mapping[str, Marked], report: Report, threads: int | None
) -> Iterator[tuple[str, _Scene]]:
    def load(path: str) -> _Scene:
        picture = shrunk(photo := read_photo(path))
        with naming(path):
            refuse_outside(marks[path].boxes, photo)
        objects = Marked(rescaled(marks[path].boxes, photo.size, picture.size), marks[path].labels)
        return _Scene(picture, objects, propose(picture))

    return loading(load, paths, report, 8, threads)


def _window_lines(scene: _Scene, names: list[str]) -> list[str]:
    """The objects and the proposals, each with the class of the object that it overlaps most, and by how much."""
    windows = np.r_[scene.objects.boxes, scene.proposals]
    shares = np.c_[np.zeros(len(windows)), overlaps(windows, scene.objects.boxes)]
    classes = [0, *(names.index(label, 1) for label in scene.objects.labels)]
    rows = zip(shares.argmax(axis=1), shares.max(axis=1), windows, strict=True)
    return [f"{classes[best]} {share:.3f} {' '.join(map(str, box))}" for best, share, box in rows]


def _write_windows(folder: Path, scenes: Iterator[tuple[str, _Scene]], names: list[str]) -> None:
    """The layer reads upright copies of the pictures, at the size that detection works at."""
    with writing(folder):
        (folder / "pictures").mkdir()
    with replacing(folder / "windows.txt") as windows:
        for index, (_, scene) in enumerate(scenes):
            with replacing(copy := folder / "pictures" / f"{index:06}.jpg", durable=False) as file:
                scene.picture.save(file, "JPEG", quality=95, subsampling=0)
            lines = _window_lines(scene, names)
            head = [f"# {index}", copy.name, 3, scene.picture.height, scene.picture.width, len(lines)]
            windows.write("".join(f"{line}\n" for line in [*head, *lines]).encode())


def _precisions(detector: Detector, scenes: Iterator[tuple[str, _Scene]]) -> tuple[dict[str, float], int]:
    truth, found = {}, []
    for path, scene in scenes:
        truth[path] = scene.objects
        found += [(path, one) for one in detector(scene.picture, scene.proposals, _LEAST_SCORE)]
    precisions = {}
    for label in sorted({label for objects in truth.values() for label in objects.labels}):
        boxes = {path: boxes[[name == label for name in labels]] for path, (boxes, labels) in truth.items()}
        guesses = [(one.score, path, np.array(one.box)) for path, one in found if one.label == label]
        precisions[label] = average_precision(guesses, boxes)
    return precisions, len(truth)


def finetune_detector(
    model: ImageModel,
    boxes: StrPath,
    output: StrPath,
    training: Training,
    *,
    mirror: bool = True,
    report: Report = warn,
    progress: Progress | None = None,
) -> Result:
    """Make the folder `output`: a detector of the objects in the CSV file `boxes`, and all that it was trained with."""
    search_library()
    marks, run = read_boxes(boxes, labelled=True), Run(model, output, training)
    steps = run.model.preprocessing
    if steps.shape != (3, side := steps.shape[1], side) or steps.order != "BGR":
        raise Error(f"{model.net.path}: WindowData gives square BGR pictures, which this net does not take")
    names = ["background", *sorted({label for marked in marks.values() for label in marked.labels})]
    learned, held_out = training.split(list(marks))
    context, transform = round(_CONTEXT * side), {"crop_size": side, "mirror": mirror} | steps.transform()
    with run.in_folder() as folder:
        _write_windows(folder, _scenes(learned, marks, report, training.threads), names)
        write_text(folder / "held_out.txt", "".join(f"{path}\n" for path in held_out))
        data = models.windows(folder / "windows.txt", training.batch, "train", context, **transform)
        data.window_data_param.root_folder = f"{folder / 'pictures'}/"
        trained, plan = run.train(data, names, progress, context=context, background=True)
    return Result(
        trained, *_precisions(Detector(trained, net=plan), _scenes(held_out, marks, report, training.threads))
    )
