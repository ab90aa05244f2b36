"""The pretrained models that are known by name. Their definitions are built here, and their weights are downloaded."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from demitasse import models
from demitasse.apps import torch_resnets
from demitasse.apps.downloads import download, from_hub
from demitasse.apps.image_model import LABELS, SETTINGS, WEIGHTS, ImageModel, describe, read_labels
from demitasse.apps.preprocessing import Preprocessing
from demitasse.apps.streams import Progress
from demitasse.codegen.cache import Cache
from demitasse.models import recipes
from demitasse.protos.weights import write_weights
from demitasse.support.errors import Error, quoted, suggestion
from demitasse.support.files import StrPath, new_folder, read_bytes, write_text

DEFAULT = "microsoft/resnet-50"
BVLC = "http://dl.caffe.berkeleyvision.org"


@dataclass(frozen=True)
class Reference:
    model: models.Model
    recipe: recipes.Recipe
    preprocessing: Preprocessing
    megabytes: int
    licence: str
    checksum: str  # of the weights: SHA-256 on Hugging Face, and SHA-1 as BVLC publishes it
    revision: str | None = None  # of its repository, if it is on Hugging Face
    detection: dict[str, Any] = field(default_factory=dict)


def _bvlc(model: models.Model, recipe: recipes.Recipe, megabytes: int, sha1: str, **detection: int) -> Reference:
    preprocessing = Preprocessing(model.image, (104, 117, 123), resize=None if detection else 256)
    return Reference(model, recipe, preprocessing, megabytes, "unrestricted", sha1, None, detection)


def _hub(model: models.Model, resize: int, megabytes: int, revision: str, sha256: str) -> Reference:
    mean, scale = torch_resnets.BGR_MEAN, torch_resnets.SCALE
    preprocessing = Preprocessing(model.image, mean, scale, resize=resize, keep_aspect=True, interpolation="bicubic")
    return Reference(model, recipes.RESNET, preprocessing, megabytes, "Apache-2.0", sha256, revision)


REFERENCES = {
    "microsoft/resnet-50": _hub(
        models.torch_resnet50,
        256,
        102,
        "34c2154c194f829b11125337b98c8f5f9965ff19",
        "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    ),
    "timm/resnet18.a1_in1k": _hub(
        models.torch_resnet18,
        235,
        47,
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "bvlc_alexnet": _bvlc(models.alexnet, recipes.ALEXNET, 244, "9116a64c0fbe4459d18f4bb6b56d647b63920377"),
    "bvlc_googlenet": _bvlc(models.googlenet, recipes.GOOGLENET, 54, "405fc5acd08a3bb12de8ee5e23a96bec22f08204"),
    "bvlc_reference_caffenet": _bvlc(models.caffenet, recipes.ALEXNET, 244, "4c8d77deb20ea792f84eb5e6d0a11ca0a8660a46"),
    "bvlc_reference_rcnn_ilsvrc13": _bvlc(
        models.rcnn, recipes.RCNN, 231, "bdd8abb885819cba5e2fe1eb36235f2319477e64", context=16
    ),
}


def cached_folder(name: str) -> Path:
    return Cache().folder / "models" / name.replace("/", "--")


def _named(name: str) -> Reference:
    if name not in REFERENCES:
        hint = suggestion(name, REFERENCES) or "; `demitasse models list` names them"
        raise Error(f"there is no reference model {quoted(name)}{hint}")
    return REFERENCES[name]


def _imagenet_labels() -> list[str]:
    """All of these models have the classes in one order, but only one repository names them."""
    try:
        settings = from_hub(DEFAULT, REFERENCES[DEFAULT].revision or "", "config.json")
    except Error as error:
        raise Error(
            f"{error}; it has the classes' names, which `demitasse models get` also takes as --labels"
        ) from None
    labels = json.loads(read_bytes(settings))["id2label"]
    return [labels[str(index)] for index in range(len(labels))]


def write(
    name: str,
    folder: StrPath,
    weights: bool = True,
    mirror: str = BVLC,
    labels: StrPath | None = None,
    progress: Progress | None = None,
) -> None:
    """Make a new folder with the model and its training recipe. Without `weights`, nothing is downloaded."""
    reference = _named(name)
    model, recipe, preprocessing = reference.model, reference.recipe, reference.preprocessing
    with new_folder(folder) as partial:
        names = read_labels(labels) if labels else _imagenet_labels() if weights and not reference.detection else []
        if labels and len(names) != model.classes:
            raise Error(f"{labels}: it has {len(names)} lines, but {name} has {model.classes} classes")
        describe(partial, deploy := model(), names, preprocessing.settings() | reference.detection)
        write_text(partial / "train_val.prototxt", recipe.net(model, **preprocessing.transform()))
        write_text(partial / "solver.prototxt", recipe.solver())
        if weights and reference.revision:
            from safetensors.numpy import load_file

            tensors = load_file(from_hub(name, reference.revision, "model.safetensors", reference.checksum))
            write_weights(partial / WEIGHTS, model.name, torch_resnets.caffe_layers(deploy, tensors))
        elif weights:
            download(f"{mirror.rstrip('/')}/{name}.caffemodel", reference.checksum, partial / WEIGHTS, progress)


def get(name: str, mirror: str = BVLC, labels: StrPath | None = None, progress: Progress | None = None) -> Path:
    """The model's folder in the cache, which is made if it is not there yet."""
    _named(name)
    if not (folder := cached_folder(name)).exists():
        try:
            write(name, folder, mirror=mirror, labels=labels, progress=progress)
        except Error:
            if not folder.exists():  # or else another process was faster
                raise
    elif labels:
        raise Error(f"{name} is in the cache already; its labels are in {folder / LABELS}")
    return folder


def open_model(name: StrPath = DEFAULT, progress: Progress | None = None, **changes: Any) -> ImageModel:
    """A reference model, a model's folder, or a deploy prototxt. `changes` are as `ImageModel.from_files` has them."""
    if isinstance(name, str) and name in REFERENCES:
        return ImageModel.from_folder(get(name, progress=progress), **changes)
    if os.path.isdir(name):
        if not Path(name, SETTINGS).exists():
            raise Error(f"{name}: it has no {SETTINGS}; name the deploy prototxt, with --weights and --mean")
        return ImageModel.from_folder(name, **changes)
    if not os.path.exists(name):
        hint = suggestion(str(name), REFERENCES) or "; see `demitasse models list`"
        raise Error(f"{name}: there is no such file, folder or reference model{hint}")
    if "mean" not in changes:
        raise Error(f"{name}: a prototxt does not say what was subtracted from pixels in training; give --mean, or 0")
    return ImageModel.from_files(name, changes.pop("weights", None), **changes)
