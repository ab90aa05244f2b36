import pytest

from demitasse.protos.text import read_net
from helpers import refused, write

TEXT = """name: "net"
layer {
  name: "data" type: "Input" top: "data"
  input_param { shape { dim: 1 dim: 3 } }
}
# layer { in a comment

layer {
  name: "a } # {" type: "ReLU" bottom: "data" top: "a"
}
layer < name: 'b' type: "TanH" bottom: "a" top: "b" >
"""
SAVED = {
    "plain": TEXT.encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "tabs": TEXT.replace("  ", "\t").replace(": ", ":\t").encode(),
    "Latin-1 comment": TEXT.replace("a comment", "café").encode("latin-1"),
    "UTF-8 comment": TEXT.replace("a comment", "卷积\u2028层").encode(),
    "no final newline": TEXT.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(folder, form):
    file = read_net(write(folder / "mon réseau 网络.prototxt", SAVED[form]))
    assert [(layer.name, layer.type) for layer in file.net.layer] == [
        ("data", "Input"),
        ("a } # {", "ReLU"),
        ("b", "TanH"),
    ]
    assert list(file.net.layer[0].input_param.shape[0].dim) == [1, 3]
    assert file.lines == (2, 8, 11)


@pytest.mark.parametrize(
    ("contents", "parts"),
    [
        ("", ["defines no layers"]),
        (TEXT.encode("utf-16"), ["not UTF-8 text"]),
        (TEXT.replace('bottom: "a"', 'botom: "a"'), [":11:", 'no field "botom"', 'did you mean "bottom"?']),
        ("layer {\n pooling_param { pool: MEAN } }", [":2:", "MEAN is not a PoolMethod", "MAX, AVE, STOCHASTIC"]),
        ("layer {\n\n convolution_param { num_output: 3.5 } }", [":3:", "3.5"]),
        ('layer {\n name: "a" name: "b" }', [":2:", "name"]),
        ('layer {\n name: "a"', [":2:", "}"]),
        ("layer { clip_param { min: 0 } }", ["max is missing"]),
    ],
)
def test_bad_text(folder, contents, parts):
    with refused("net.prototxt", *parts):
        read_net(write("net.prototxt", contents))
