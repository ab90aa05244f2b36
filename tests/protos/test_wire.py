import numpy as np
import pytest

from demitasse.protos import wire
from demitasse.protos.schema import message_class


@pytest.mark.parametrize("count", [1, 29, 31, 32, 4095, 4096, 600_000])
def test_pieces_are_the_bytes_that_protobuf_writes(count):
    values = np.arange(2 * count, dtype=np.float64)[::2]
    blob = wire.floats("caffe.BlobProto", "data", values)
    pieces = wire.field("caffe.NetParameter", "layer", wire.field("caffe.LayerParameter", "blobs", blob))
    net = message_class("caffe.NetParameter")(layer=[{"blobs": [{"data": values.tolist()}]}])
    assert b"".join(pieces) == net.SerializeToString()


def test_no_floats_read_as_none():
    assert not message_class("caffe.BlobProto").FromString(b"".join(wire.floats("caffe.BlobProto", "data", []))).data
