"""Whatever a file holds, its reader gives a result or raises demitasse.Error. EXAMPLES=5000 makes a long run."""

import json
import os
import zlib
from contextlib import suppress
from unittest.mock import patch

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.text_format import MessageToString
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import demitasse
from demitasse.apps.image_model import read_labels
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.compiler.solver_settings import check_settings, solver_nets
from demitasse.protos.schema import message_class
from demitasse.protos.snapshots import read_solver_state
from demitasse.protos.text import read_net, read_solver
from demitasse.protos.weights import read_blob, read_weights
from demitasse.runtime import plan_file
from demitasse.runtime.data.lists import read_image_list
from demitasse.runtime.data.windows import _read_windows
from demitasse.support.files import InMemory
from helpers import ROOT, SMALL_NET, caffemodel, inputs, normal, write

fuzzed = settings(
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
pytestmark = pytest.mark.filterwarnings("ignore:.*is ignored, as in Caffe", "ignore:.*escape sequence")

STORED_PLAN = ROOT / "tests/api/format1.stored-plan"
V0_NET = """input: "a" input_dim: 1 input_dim: 1 input_dim: 4 input_dim: 4
layers { layer { name: "p" type: "padding" pad: 1 } bottom: "a" top: "p" }
layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 blobs_lr: 1. } bottom: "p" top: "c" }"""
SOLVER = f'solver_type: ADAM lr_policy: "fixed" test_iter: 1 test_interval: 1 net_param {{ {V0_NET} }}'
WINDOWS = "# 0\na b.jpg\n3\n10\n12\n2\n1 0.9 1 2 3 4\n0 0.1 5 6 7 8\n"
ODDITIES = [*"{}<>[]:;,\"'\\#-.\r\n\t\0\ufeff²é", "1e999", "nan", "9" * 5000, "\\777", "\\xff", "\\U00110000", "layer"]
BLOCKS = {field.name.replace("_", ""): field for field in message_class("caffe.LayerParameter").DESCRIPTOR.fields}
SHARED_BLOCKS = {"LSTM": "Recurrent", "RNN": "Recurrent", "Deconvolution": "Convolution", "Im2col": "Convolution"}
NAMES = ["a", "b", "padding", "conv", "pool", "data", "images", "relu", "hdf5_output", "window_data", "xavier", ""]


@st.composite
def damaged(draw, whole):
    """With a few stretches cut out, or replaced."""
    data = whole.encode() if isinstance(whole, str) else whole
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        new = draw(st.binary(max_size=4) | st.sampled_from(ODDITIES).map(str.encode))
        data = data[:start] + new + data[start + draw(st.sampled_from([len(new), 0, 1, 9, len(data)])) :]
    return data


def values(field):
    if field.message_type:
        return st.deferred(lambda: fields_of(field.message_type))
    if field.enum_type:
        return st.sampled_from(list(field.enum_type.values_by_number))
    if field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
        return st.sampled_from(NAMES).map(str.encode)
    if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
        return st.sampled_from([0, 0.5, 1, -1, 3e38, float("inf"), float("nan")])
    if field.type == Field.TYPE_BOOL:
        return st.booleans()
    signed = [] if field.type in (Field.TYPE_UINT32, Field.TYPE_UINT64) else [-1, -5]
    return st.sampled_from([1, 2, 0, 3, 4, 40, 2**31 - 1, *signed])


@st.composite
def fields_of(draw, kind):
    """Some fields of a message, with values that the schema allows and a layer may not."""
    chosen = draw(st.lists(st.sampled_from(list(kind.fields)), max_size=5, unique=True)) if kind.fields else []
    empty = message_class(kind.full_name)()
    return {
        field.name: draw(
            st.lists(values(field), max_size=3) if hasattr(getattr(empty, field.name), "extend") else values(field)
        )
        for field in chosen
    }


def messages(name):
    return fields_of(message_class(name).DESCRIPTOR)


def as_file(name, **fields):
    return InMemory("file", MessageToString(message_class(name)(**fields)).encode())


def check_solver(path):
    check_settings(solver := read_solver(path), "file")
    solver_nets(solver, "file")


READERS = {
    "net": (demitasse.compile, SMALL_NET),
    "old net": (demitasse.compile, V0_NET),
    "solver": (check_solver, SOLVER),
    "image list": (read_image_list, "a b.jpg 1\nc.png 22\n"),
    "window file": (lambda path: _read_windows(path, ""), WINDOWS),
    "labels": (read_labels, "cat\ndog\n"),
    "weights": (read_weights, caffemodel({"a": [normal(2, 1, 2), normal(2)]})),
    "state": (read_solver_state, (ROOT / "tests/api/snapshot1/net_iter_3.solverstate").read_bytes()),
    "plan": (plan_file.read_plan, STORED_PLAN.read_bytes()),
}


@pytest.mark.parametrize("kind", READERS)
@fuzzed
@given(data=st.data())
def test_damaged_files(folder, kind, data):
    read, whole = READERS[kind]
    write("file", data.draw(damaged(whole)))
    with suppress(demitasse.Error):
        read("file")


@fuzzed
@given(st.lists(st.tuples(messages("caffe.V1LayerParameter"), st.none() | messages("caffe.V0LayerParameter"))))
def test_old_layers_with_any_fields(layers):
    layers = [new | {"layer": {"type": "conv"} | old} if old else new for new, old in layers[:3]]
    with suppress(demitasse.Error):
        assert not read_net(as_file("caffe.NetParameter", layers=layers)).net.layers


@fuzzed
@given(st.sampled_from(sorted(name for name, kind in LAYER_TYPES.items() if not kind.on_host)), st.data())
def test_layers_with_any_settings(kind, data):
    own = BLOCKS.get(SHARED_BLOCKS.get(kind, kind).lower() + "param")
    layer = {"type": kind} | ({own.name: data.draw(values(own))} if own else {})
    count = data.draw(st.sampled_from(LAYER_TYPES[kind].bottoms[:3]))
    layer["bottom"] = [data.draw(st.sampled_from("ab")) for _ in range(count)]
    layer["top"] = list("xyz"[: max(LAYER_TYPES[kind].tops[0], 1)])
    shapes = st.just([2, 4, 6, 6]) | st.lists(st.sampled_from([1, 2, 4, 0, 10**6]), max_size=5)
    text = inputs(a=data.draw(shapes), b=data.draw(shapes)).encode() + as_file("caffe.NetParameter", layer=[layer]).data
    with suppress(demitasse.Error):
        demitasse.compile(InMemory("file", text))


@fuzzed
@given(messages("caffe.BlobProto"), st.lists(st.sampled_from([0, 1, -1, 2**62]), max_size=70))
def test_blobs_of_any_shape(fields, sizes):
    blob = message_class("caffe.BlobProto")(**{"shape": {"dim": sizes}} | fields)
    with suppress(demitasse.Error):
        read_blob(InMemory("file", blob.SerializeToString()))


@fuzzed
@given(data=st.data())
def test_plans_whose_checksum_is_right_and_whose_header_is_not(folder, data):
    encode = plan_file._encode_header

    def with_one_change(header):
        text, code = encode(header)
        node = lines = [json.loads(line) for line in zlib.decompress(text).split(b"\n")]
        while True:
            key = data.draw(st.sampled_from(list(node if isinstance(node, dict) else range(len(node)))))
            if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 5))):
                break
            node = node[key]
        node[key] = data.draw(st.sampled_from([None, -1, 10**30, 1e999, "x", [], {}, [[1]], {"is": []}, {"Size": 1}]))
        return zlib.compress("\n".join(map(json.dumps, lines)).encode()), code

    with patch.object(plan_file, "_encode_header", with_one_change):
        plan_file.write_plan("file", plan_file.read_plan(STORED_PLAN))
    with suppress(demitasse.Error):
        plan_file.read_plan("file")
