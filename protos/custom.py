"""The prototxt settings of users' own layers, and finding the packages that define such layers.

A block of settings is a protobuf extension of LayerParameter, so it is parsed and checked like any other.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from demitasse.protos.schema import POOL, Message, enum_name
from demitasse.support.errors import Error, quoted

ENTRY_POINTS = "demitasse.layers"
ADVICE = "to add a layer of your own, see demitasse.extend in docs/custom-layers.md"

BLOCKS: dict[str, Any] = {}  # the extension that each name in a prototxt stands for

_NUMBERS = itertools.count(1_000_000)
_SCALARS = {bool: Field.TYPE_BOOL, float: Field.TYPE_DOUBLE, int: Field.TYPE_INT64, str: Field.TYPE_STRING}


class Filler:
    """The type of a setting that is a filler block, such as `weight_filler { type: "xavier" }`."""


def declare_block(name: str, kinds: Mapping[str, Any]) -> Any:
    """Let layers have a block with fields of these Python types. Declaring it again replaces it."""
    if name in POOL.FindMessageTypeByName("caffe.LayerParameter").fields_by_name:
        raise Error(f"{quoted(name)} is a built-in block of settings; choose another name with block=")
    number = next(_NUMBERS)
    package = f"custom{number}"
    file = FileDescriptorProto(name=package, package=package, dependency=["caffe.proto"])
    message = file.message_type.add(name=name.title().replace("_", "").removesuffix("Param") + "Parameter")
    for index, (field, kind) in enumerate(kinds.items(), 1):
        _describe(file, message.field.add(name=field, number=index, label=Field.LABEL_OPTIONAL), kind)
    file.extension.add(
        name=name, number=number, label=Field.LABEL_OPTIONAL, extendee=".caffe.LayerParameter", type_name=message.name
    ).type = Field.TYPE_MESSAGE
    try:
        POOL.Add(file)
    except TypeError as error:
        raise Error(f"a prototxt cannot spell the settings {quoted(name)}: {error}") from None
    BLOCKS[name] = POOL.FindExtensionByName(f"{package}.{name}")
    return BLOCKS[name]


def _describe(file: FileDescriptorProto, field: Field, kind: Any) -> None:
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part not in (NoneType, ...)]
    if origin in (Union, UnionType) and Filler in parts:
        _describe(file, field, Filler)
    elif origin in (Union, UnionType) and len(parts) == 1:
        _describe(file, field, parts[0])
    elif origin in (list, tuple, Sequence) and len(parts) == 1 and parts[0] in _SCALARS:
        field.label, field.type = Field.LABEL_REPEATED, _SCALARS[parts[0]]
    elif origin is Literal:
        scope = file.message_type.add(name=f"Choices{field.number}")  # so that two fields may offer the same word
        enum = scope.enum_type.add(name=field.name.title())
        for number, word in enumerate(parts):
            enum.value.add(name=str(word), number=number)
        field.type, field.type_name = Field.TYPE_ENUM, f"{scope.name}.{enum.name}"
    elif kind is Filler:
        field.type, field.type_name = Field.TYPE_MESSAGE, ".caffe.FillerParameter"
    elif kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        kinds = "bool, int, float, str, a list of those, Literal or Filler"
        raise Error(f"setting {quoted(field.name)} must be annotated as {kinds}")


def given_settings(layer: Message, block: Any) -> dict[str, Any]:
    """The fields that the layer's prototxt spells out, as Python values."""
    message, settings = layer.Extensions[block], {}
    for field, value in message.ListFields():
        is_list = hasattr(value, "extend")
        settings[field.name] = enum_name(message, field.name) if field.enum_type else list(value) if is_list else value
    return settings


@cache
def load_plugins() -> None:
    """Import the modules that installed packages name as ours. It is worth it only for a name that we lack."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise Error(f"cannot load {quoted(entry.value)}, an entry point of {ENTRY_POINTS}: {error!r}") from error
