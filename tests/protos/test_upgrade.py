import pytest
from google.protobuf import text_format

from demitasse.protos.schema import message_class
from demitasse.protos.text import read_net
from helpers import refused, write

UPGRADES = {
    "input_dim": (
        'input: "a" input: "b" input_dim: [1, 2, 3, 4, 5, 6, 7, 8]',
        """layer { name: "input" type: "Input" top: ["a", "b"]
                   input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }""",
    ),
    "input_shape": (
        'layer { type: "ReLU" } input: "a" input_shape { dim: [1, 2] }',
        'layer { name: "input" type: "Input" top: "a" input_param { shape { dim: [1, 2] } } } layer { type: "ReLU" }',
    ),
    "V1": (
        """layers { name: "fc" type: INNER_PRODUCT bottom: "x" top: "y" param: "w" blobs_lr: [1, 2] weight_decay: [1, 0]
                    include { phase: TEST } inner_product_param { num_output: 3 } }
           layers { type: SOFTMAX_LOSS loss_weight: 2 }""",
        """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" param { name: "w" lr_mult: 1 decay_mult: 1 }
                   param { lr_mult: 2 decay_mult: 0 } include { phase: TEST } inner_product_param { num_output: 3 } }
           layer { type: "SoftmaxWithLoss" loss_weight: 2 }""",
    ),
    "V0": (
        """layers { layer { name: "pad" type: "padding" pad: 2 } bottom: "x" top: "padded" }
           layers { layer { name: "c" type: "conv" num_output: 4 kernelsize: 5 biasterm: false blobs_lr: 3 }
                    bottom: "padded" top: "c" }
           layers { layer { name: "p" type: "pool" pool: AVE kernelsize: 3 stride: 2 } bottom: "c" top: "p" }
           layers { layer { name: "n" type: "lrn" local_size: 3 alpha: 0.5 } bottom: "p" top: "n" }""",
        """layer { name: "c" type: "Convolution" bottom: "x" top: "c" param { lr_mult: 3 }
                   convolution_param { num_output: 4 kernel_size: 5 pad: 2 bias_term: false } }
           layer { name: "p" type: "Pooling" bottom: "c" top: "p" pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
           layer { name: "n" type: "LRN" bottom: "p" top: "n" lrn_param { local_size: 3 alpha: 0.5 } }""",
    ),
    "transform": (
        'layers { type: DATA data_param { source: "db" scale: 0.5 mirror: true } }',
        'layer { type: "Data" data_param { source: "db" } transform_param { scale: 0.5 mirror: true } }',
    ),
    "BatchNorm": (
        'layer { type: "BatchNorm" param { lr_mult: 1 } param {} param {} }',
        'layer { type: "BatchNorm" ' + "param { lr_mult: 0 decay_mult: 0 } " * 3 + "}",
    ),
}


@pytest.mark.parametrize("case", UPGRADES)
def test_upgrade(folder, case):
    old, current = UPGRADES[case]
    assert read_net(write("net.prototxt", old)).net == text_format.Parse(current, message_class("caffe.NetParameter")())


def test_old_transform_fields_in_a_current_layer_are_ignored_aloud(folder):
    text = 'layer { name: "d" type: "Data" data_param { scale: 0.5 mirror: false } }'
    with pytest.warns(UserWarning, match='layer "d": data_param.scale is ignored') as caught:
        net = read_net(write("net.prototxt", text)).net
    assert len(caught) == 1 and not net.layer[0].HasField("transform_param")


@pytest.mark.filterwarnings("error")
def test_window_data_keeps_its_own_scale(folder):
    net = read_net(write("net.prototxt", 'layer { type: "WindowData" window_data_param { scale: 0.5 } }')).net
    assert net.layer[0].transform_param.scale == net.layer[0].window_data_param.scale == 0.5


def test_v1_type_names(folder):
    names = {"RELU": "ReLU", "TANH": "TanH", "ABSVAL": "AbsVal", "IM2COL": "Im2col", "HDF5_DATA": "HDF5Data"}
    names |= {"SIGMOID_CROSS_ENTROPY_LOSS": "SigmoidCrossEntropyLoss", "ARGMAX": "ArgMax", "MVN": "MVN"}
    net = read_net(write("net.prototxt", "".join(f"layers {{ type: {old} }}" for old in names))).net
    assert [layer.type for layer in net.layer] == list(names.values())


def test_lines_follow_the_layers_that_remain(folder):
    assert read_net(write("net.prototxt", UPGRADES["V0"][0])).lines == (2, 4, 5)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("layer {} layers {}", "mixes `layer` blocks"),
        ('input: "a" input_dim: [1, 2, 3]', "1 input, 0 input_shape and 3 input_dim"),
        ('layers { layer { name: "a" type: "convv" } }', 'unknown type "convv"; did you mean "conv"?'),
        (UPGRADES["V0"][0].replace('"conv"', '"relu"'), 'layer "c" reads a padding layer'),
    ],
)
def test_bad_old_nets(folder, text, part):
    with refused("net.prototxt: ", part):
        read_net(write("net.prototxt", text))
