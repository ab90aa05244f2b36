"""The names that protoc would generate from caffe.proto, on the private pool."""

from typing import TYPE_CHECKING, Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from demitasse.protos.schema import POOL, message_class

DESCRIPTOR = POOL.FindFileByName("caffe.proto")


def _definitions() -> dict[str, Any]:
    names: dict[str, Any] = {}
    for name, message in DESCRIPTOR.message_types_by_name.items():
        names[name] = message_class(message.full_name)
        names[name].__module__ = __name__  # where pickle looks for it
    for name, enum in DESCRIPTOR.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update(names[name].items())
    return names


globals().update(_definitions())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
