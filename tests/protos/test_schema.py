from google.protobuf.descriptor_pb2 import FileDescriptorSet

from helpers import ROOT, python


def test_descriptors_match_the_proto_files(tmp_path):
    protos, fresh = ROOT / "protos", tmp_path / "schema.desc"
    done = python("-m", "grpc_tools.protoc", f"-I{protos}", f"-o{fresh}", "caffe.proto", "weights.proto")
    assert done.returncode == 0, done.stderr
    shipped = FileDescriptorSet.FromString((protos / "schema.desc").read_bytes())
    assert FileDescriptorSet.FromString(fresh.read_bytes()) == shipped


def test_another_caffe_proto_can_share_the_process():
    script = """
from google.protobuf import descriptor_pb2, descriptor_pool
from demitasse.protos.schema import message_class
other = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", message_type=[{"name": "NetParameter"}])
descriptor_pool.Default().Add(other)
print(message_class("caffe.NetParameter")(name="ours").name)
"""
    assert python("-c", script).stdout == "ours\n"
