"""Message classes for Caffe's formats, in a private pool so that another caffe.proto can share the process.

schema.desc is the two .proto files, compiled in this folder by

    python -m grpc_tools.protoc -I. --descriptor_set_out=schema.desc caffe.proto weights.proto
"""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

type Message = Any  # its classes are made at run time

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("schema.desc").read_bytes()).file:
    POOL.Add(_file)


@cache
def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


def enum_name(message: Message, field: str) -> str:
    """The name of the value that an enum field holds, such as "MAX"."""
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)
