"""A net for pictures, with its weights, labels and preprocessing, and the folder that holds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import demitasse
from demitasse.apps.preprocessing import Preprocessing
from demitasse.compiler.definition import NetDefinition, define
from demitasse.protos.schema import Message
from demitasse.protos.text import read_net
from demitasse.runtime.data.lists import read_lines
from demitasse.support.errors import Error, quoted
from demitasse.support.files import StrPath, read_bytes, write_text

DEPLOY, WEIGHTS, LABELS, SETTINGS = "deploy.prototxt", "weights.caffemodel", "labels.txt", "model.json"


@dataclass(frozen=True)
class ImageModel:
    net: NetDefinition
    weights: StrPath | None
    labels: Sequence[str]  # or none, and classes are known by number
    preprocessing: Preprocessing
    context: int = 0  # for detection: the pixels at each edge of the input that show what is around a window
    background: bool = False  # for detection: class 0 is no object

    @classmethod
    def from_files(
        cls,
        prototxt: StrPath,
        weights: StrPath | None,
        labels: StrPath | None = None,
        context: int = 0,
        background: bool = False,
        **preprocessing: Any,
    ) -> "ImageModel":
        net = define(read_net(prototxt))
        shape = next(iter(net.inputs.values()), None) or ()
        if len(net.fed) != 1 or len(shape) != 4 or shape[1] not in (1, 3):
            raise Error(f"{prototxt}: it needs one Input of N x 3 x H x W or N x 1 x H x W, as deploy nets have")
        names = read_labels(labels) if labels else []
        return cls(net, weights, names, Preprocessing(shape[1:], **preprocessing), context, background)

    @classmethod
    def from_folder(cls, path: StrPath, **changes: Any) -> "ImageModel":
        """`changes` replace the folder's `weights`, `labels` or settings."""
        folder = Path(path)
        files = {"weights": folder / WEIGHTS, "labels": folder / LABELS if (folder / LABELS).exists() else None}
        try:
            return cls.from_files(folder / DEPLOY, **files | json.loads(read_bytes(folder / SETTINGS)) | changes)
        except (TypeError, ValueError) as error:
            raise Error(f"{folder / SETTINGS}: these are not a model's settings: {error}") from None

    @property
    def scoring_layer(self) -> Message:
        """The last that has an output for each class."""
        for layer in reversed(self.net.layers):
            if layer.proto.type in ("InnerProduct", "Convolution"):
                return layer.proto
        raise Error(f"{self.net.path}: it has no InnerProduct or Convolution layer to score classes with")

    @property
    def gives_probabilities(self) -> bool:
        return self.net.layers[-1].proto.type in ("Softmax", "Sigmoid")

    def compile(
        self, blobs: Sequence[str] | None = None, device: str = "cpu", threads: int | None = None
    ) -> demitasse.Net:
        """By default for the last layer's top."""
        outputs = blobs or self.net.layers[-1].tops[:1]
        return demitasse.compile(self.net.path, self.weights, outputs=outputs, device=device, threads=threads)

    def class_names(self, count: int) -> Sequence[str]:
        if self.labels and len(self.labels) != count:
            name = quoted(self.net.name or self.net.path)
            raise Error(f"there are {len(self.labels)} labels, but {name} scores {count} classes; give one to a line")
        return self.labels or [f"class {index}" for index in range(count)]


def read_labels(path: StrPath) -> list[str]:
    return [line for _, line in read_lines(path, "labels", "replace")]


def describe(folder: Path, deploy: Message, labels: Sequence[str], settings: dict[str, Any]) -> None:
    """Write all of a model's folder but its weights."""
    write_text(folder / DEPLOY, deploy)
    if labels:
        write_text(folder / LABELS, "".join(f"{label}\n" for label in labels))
    write_text(folder / SETTINGS, json.dumps(settings, indent=2) + "\n")
