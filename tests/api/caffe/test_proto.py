import pickle

from google.protobuf import text_format

from demitasse.caffe.proto import caffe_pb2


def test_messages_work_with_text_format():
    net = caffe_pb2.NetParameter()
    text_format.Merge('layer { name: "p" include { phase: TEST } pooling_param { pool: AVE } }', net)
    assert net.layer[0].pooling_param.pool == caffe_pb2.PoolingParameter.AVE == 1
    assert net.layer[0].include[0].phase == caffe_pb2.TEST == caffe_pb2.Phase.Value("TEST") == 1
    assert isinstance(net.layer[0], caffe_pb2.LayerParameter)
    assert text_format.Parse(str(net), caffe_pb2.NetParameter()) == net


def test_messages_pickle():
    solver = caffe_pb2.SolverParameter(base_lr=0.5, solver_mode=caffe_pb2.SolverParameter.CPU)
    assert pickle.loads(pickle.dumps(solver)) == solver
