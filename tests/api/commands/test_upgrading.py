import pytest
from google.protobuf import text_format

from demitasse.caffe.proto import caffe_pb2
from demitasse.commands.main import main
from helpers import write

OLD = 'layers { name: "é" type: INNER_PRODUCT blobs_lr: 2 blobs { num: 1 data: 0.5 } }'
NEW = 'layer { name: "é" type: "InnerProduct" param { lr_mult: 2 } blobs { num: 1 data: 0.5 } }'


def net(text):
    return text_format.Parse(text, caffe_pb2.NetParameter())


def test_text(folder):
    assert main(["upgrade_net_proto_text", write("old", OLD), "new"]) == 0
    assert net((folder / "new").read_bytes()) == net(NEW)


def test_binary_drops_inputs_that_have_no_shape(folder):
    assert main(["upgrade_net_proto_binary", write("old", net(f'input: "x" {OLD}').SerializeToString()), "new"]) == 0
    assert caffe_pb2.NetParameter.FromString((folder / "new").read_bytes()) == net(NEW)


def test_solver(folder):
    assert main(["upgrade_solver_proto_text", write("old", "base_lr: 0.01 solver_type: ADADELTA"), "new"]) == 0
    assert (folder / "new").read_text() == 'base_lr: 0.01\ntype: "AdaDelta"\n'


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(folder, capsys):
    write("old", 'layer { name: "d" type: "Data" data_param { mirror: true } }')
    assert main(["upgrade_net_proto_text", "old", "new"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith('demitasse: warning: layer "d": data_param.mirror is ignored')


@pytest.mark.parametrize("kind", ["net_proto_text", "net_proto_binary", "solver_proto_text"])
@pytest.mark.parametrize("output", ["old", "new"])
def test_a_failure_changes_no_file(folder, capsys, kind, output):
    write("new", "mine")
    assert main([f"upgrade_{kind}", write("old", "nonsense"), output]) == 1
    assert capsys.readouterr().err.startswith("demitasse: old:")
    assert ((folder / "old").read_text(), (folder / "new").read_text()) == ("nonsense", "mine")
