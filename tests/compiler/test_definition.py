"""Which layers a net has, and what is said about a net that is wrong."""

import pytest

import demitasse
from demitasse.compiler.definition import define
from demitasse.protos.text import read_net
from helpers import conv, fully_connected, inputs, layer, pool, refused, write

INPUTS = inputs(x=(2, 6, 5, 5), v=(2, 3))
RULES = {
    "train": "include { phase: TRAIN }",
    "not_train": "exclude { phase: TRAIN }",
    "levels": "include { min_level: 1 max_level: 2 }",
    "both": 'include { stage: ["a", "b"] }',
    "either": 'include { stage: "a" } include { stage: "b" }',
    "not_a": 'include { not_stage: "a" }',
}


@pytest.mark.parametrize(
    ("state", "kept"),
    [
        (("TEST",), "not_train not_a"),
        (("TRAIN", ["b"], 2), "train levels either not_a"),
        (("TEST", ["a", "b"], 3), "not_train both either"),
    ],
)
def test_phase_stage_and_level(folder, state, kept):
    text = INPUTS + "".join(layer("ReLU", "x", name, rule) for name, rule in RULES.items())
    assert [
        each.proto.name for each in define(read_net(write("net.prototxt", text)), *state).layers[2:]
    ] == kept.split()


def test_a_stage_by_itself_is_not_its_letters(folder):
    net = read_net(write("net.prototxt", INPUTS + layer("ReLU", settings='include { stage: "val" }')))
    assert "y" in define(net, "TEST", "val").blobs
    with refused("level", "32 bits"):
        define(net, "TEST", (), 2**40)


def test_silence_hides_an_output(folder):
    net = demitasse.compile(write("net.prototxt", INPUTS + layer("ReLU") + layer("Silence", "v", "")))
    assert net.outputs == ["y"]


# fmt: off
WRONG = [
    (layer("Convolutoin"), 'unknown layer type "Convolutoin"; did you mean "Convolution"?'),
    (layer("ReLU", "xx"), 'no earlier layer makes its bottom "xx"'),
    (layer("ReLU", "z") + layer("ReLU", "x", "z"), 'layer "z" does, but it comes later'),
    (layer("ReLU", "z") + layer("ReLU", "x", "z", RULES["train"]), "is left out of this phase"),
    (layer("ReLU", "x", "v", name="y"), 'its top "v" is already made by layer "v"'),
    (layer("ReLU", "x v"), "it has 2 bottoms but takes 1"),
    (layer("Eltwise"), "it has 1 bottom but takes at least 2"),
    (layer("ReLU", settings=RULES["train"] + RULES["not_train"]), "both include and exclude"),
    (layer("ReLU", settings="loss_weight: [1, 2]"), "2 loss_weight values"),
    (layer("ReLU", settings="param {}"), "1 param blocks but only 0 blobs"),
    (conv("x", "y", 8, "kernel_size: 1 group: 4"), 'the 6 channels and num_output 8 (bottom "x" is 2x6x5x5)'),
    (conv("x", "y", 0), "num_output is 0"),
    (conv("x", "y", 1, ""), "kernel_size is missing"),
    (conv("x", "y", 1, "kernel_size: 4 dilation: 2"), "its kernel spans 7 but the padded input only 5"),
    (conv("x", "y", 1, "kernel_size: 1 stride: 0"), "stride is 0"),
    (conv("x", "y", 1, "kernel_size: 1 kernel_h: 1"), "either kernel_size or kernel_h and kernel_w"),
    (conv("x", "y", 1, "kernel_size: [1, 1, 1]"), "3 times for 2 spatial axes"),
    (conv("x", "y", 1, 'kernel_size: 1 weight_filler { type: "xaiver" }'), 'did you mean "xavier"?'),
    (conv("x", "y", 1, "kernel_size: 1 pad: 3", "Deconvolution"), "output of size -1"),
    (fully_connected("x", "y", 2_000_000_000), "the limit is 2147483647"),
    (pool("x", "y", "kernel_size: 2 pad: 2"), "pad 2 must be smaller than the kernel size 2"),
    (pool("v", "y", "kernel_size: 2"), "4 axes, not 2"),
    (pool("x", "y z", "pool: AVE kernel_size: 2"), "2 tops but makes 1"),
    (layer("Eltwise", "x v"), "bottom 1 has shape 2x3 but must be 2x6x5x5"),
    (layer("Softmax", settings="softmax_param { axis: 4 }"), "axis 4 is out of range for a blob with 4 axes"),
    (layer("Slice", "v", "y z"), "size 3 does not divide evenly among 2 tops"),
    (layer("Crop", "x x", settings="crop_param { offset: 1 }"), "reaches 6 on an axis of size 5"),
    (layer("Reshape", settings="reshape_param { shape { dim: [7, -1] } }"), "300 elements do not divide"),
    (layer("LRN", settings="lrn_param { local_size: 4 }"), "local_size is 4 but must be odd"),
    (layer("SoftmaxWithLoss", "x v"), "6 labels where 50 are needed"),
    (layer("ArgMax", "v", settings="argmax_param { top_k: 4 }"), "top_k is 4 but there are only 3"),
]
# fmt: on


@pytest.mark.parametrize(("text", "part"), WRONG, ids=[part[:30] for _, part in WRONG])
def test_a_message_names_the_file_line_layer_and_numbers(folder, text, part):
    with refused('net.prototxt:3: layer "y" (', part):
        demitasse.compile(write("net.prototxt", INPUTS + text))


def test_shared_parameters_must_agree(folder):
    shared = 'param { name: "w" }'
    with refused('net.prototxt:4: layer "z"', 'shares param "w", which is 6 in "y[0]" but 3 here'):
        demitasse.compile(
            write("net.prototxt", INPUTS + layer("Bias", "x", "y", shared) + layer("Bias", "v", "z", shared))
        )
