import copy

import numpy as np
import pytest
from google.protobuf import text_format

from demitasse import caffe
from demitasse.caffe import layers as L
from demitasse.caffe import params as P
from demitasse.caffe.proto import caffe_pb2
from helpers import refused


def parsed(text):
    return text_format.Parse(text, caffe_pb2.NetParameter())


def test_names_and_settings():
    n = caffe.NetSpec()
    n.data, n["label"] = L.Data(ntop=2, source="db", backend=P.Data.LMDB, transform_param={"mean_value": (1, 2)})
    n.conv = L.Convolution(n.data, kernel_size=3, param=[{"lr_mult": 1}, {"lr_mult": 2}], weight_filler={"std": 2})
    n.relu = L.ReLU(n.conv, in_place=True)
    left, right = L.Slice(n.relu, ntop=2, slice_point=np.array([1]))
    n.quiet = L.Silence(right, ntop=0)
    n.loss = L.SoftmaxWithLoss(left, n.label, loss_weight=2, include={"phase": caffe.TRAIN}, name="cost")
    expected = parsed("""
        layer { name: "data" type: "Data" top: ["data", "label"] data_param { source: "db" backend: LMDB }
                transform_param { mean_value: [1, 2] } }
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 1 } param { lr_mult: 2 }
                convolution_param { kernel_size: 3 weight_filler { std: 2 } } }
        layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
        layer { name: "Slice1" type: "Slice" bottom: "conv" top: ["Slice1", "Slice2"] slice_param { slice_point: 1 } }
        layer { name: "quiet" type: "Silence" bottom: "Slice2" }
        layer { name: "cost" type: "SoftmaxWithLoss" bottom: ["Slice1", "label"] top: "loss" loss_weight: 2
                include { phase: TRAIN } }""")
    assert parsed(str(n.to_proto())) == copy.deepcopy(n).to_proto() == expected


def test_settings_go_to_the_field_named_after_the_type():
    assert L.ReLU(negative_slope=0.5).to_proto().layer[0].relu_param.negative_slope == 0.5
    fields = {field.name.replace("_", ""): field.name for field in caffe_pb2.LayerParameter.DESCRIPTOR.fields}
    for kind, stem in caffe.net_spec.param_name_dict().items():
        assert fields.get(f"{kind.lower()}param", f"{stem}_param") == f"{stem}_param"


def test_unnamed_layers_are_numbered_in_order_and_appear_once():
    x = L.Input()
    first, second = L.ReLU(x), L.ReLU(x)
    net = caffe.to_proto(L.Eltwise(second, first), first)
    assert [(layer.name, *layer.bottom) for layer in net.layer] == [
        ("Input1",),
        ("ReLU1", "Input1"),
        ("ReLU2", "Input1"),
        ("Eltwise1", "ReLU1", "ReLU2"),
    ]


def test_a_net_may_be_deeper_than_the_stack():
    x = L.Input()
    for _ in range(2000):
        x = L.TanH(x)
    assert x.to_proto().layer[-1].name == "TanH2000"


@pytest.mark.parametrize(
    ("make", "kind", "part"),
    [
        (lambda: L.Convolution(num_outputs=1), AttributeError, 'did you mean "num_output"'),
        (lambda: L.Convolution(weight_filler={"sdt": 1}), AttributeError, 'FillerParameter has no field "sdt"'),
        (lambda: L.Convolution(num_output="many"), TypeError, "num_output cannot be 'many'"),
        (lambda: L.Pooling(pool="MOST"), ValueError, "pool cannot be 'MOST'"),
        (lambda: L.ReLU(L.Data(ntop=2)), TypeError, "bottom 0 of a ReLU layer is a tuple"),
        (lambda: caffe.NetSpec().conv, AttributeError, 'no top "conv"'),
    ],
)
def test_mistakes(make, kind, part):
    with refused(part):
        make().to_proto()
    with pytest.raises(kind):
        make().to_proto()
