import os

import pytest

from demitasse import caffe
from helpers import inputs, layer, python, write

SAME_MODULES = """
import caffe.proto.caffe_pb2, demitasse, demitasse.caffe.proto.caffe_pb2 as ours
from caffe.proto import caffe_pb2
assert caffe is demitasse.caffe and caffe_pb2 is ours is caffe.proto.caffe_pb2
assert ours.__spec__.name == "demitasse.caffe.proto.caffe_pb2"
"""


def succeeds(*arguments, env=None):
    result = python(*arguments, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_export_exists():
    assert {"Blob", "Layer", "Net", "AdamSolver", "get_solver", "install"} <= set(dir(caffe))
    for name in dir(caffe):
        assert getattr(caffe, name) is not None
    assert not hasattr(caffe, "Nett")


def test_install_wins_over_the_path_and_may_be_repeated(folder):
    write("caffe.py", "raise SystemExit('the other caffe')")
    succeeds("-c", "from demitasse import caffe; caffe.install(); caffe.install(); del caffe" + SAME_MODULES)


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("import caffe; ours.install()", "another caffe is already imported"),
        ("ours.install(); import caffe.absent", "No module named 'caffe.absent'"),
    ],
)
def test_install_refusals(folder, code, complaint):
    write("caffe.py", "")
    assert complaint in python("-c", f"import demitasse.caffe as ours; {code}").stderr


def test_a_python_layer_may_import_caffe_unaided(folder):
    write("mine.py", "import caffe\nclass Wide(caffe.Layer):\n def reshape(self, bottom, top): top[0].reshape(7)")
    write("net.prototxt", inputs(x=[1]) + layer("Python", settings='python_param { module: "mine" layer: "Wide" }'))
    code = "from demitasse import caffe; print(caffe.Net('net.prototxt', caffe.TEST).blobs['y'].data.shape)"
    assert succeeds("-c", code) == "(7,)\n"


def test_python_command_hands_over_every_word_and_the_exit_status(folder):
    write("script.py", f"import sys\nassert 'numpy' not in sys.modules{SAME_MODULES}print(sys.argv)\nsys.exit(3)")
    words = ["script.py", "--help", "-solver", "train", "--", "-x"]
    result = python("-m", "demitasse", "python", *words)
    assert (result.stdout, result.returncode) == (f"{words}\n", 3), result.stderr


def test_python_command_reaches_children_and_keeps_the_users_startup(folder):
    write("sitecustomize.py", "print('mine')")
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import caffe; print(caffe.__version__)'])"
    output = succeeds("-m", "demitasse", "python", "-c", child, env=os.environ | {"PYTHONPATH": str(folder)})
    assert "1.0.0" in output and output.count("mine") >= 2
