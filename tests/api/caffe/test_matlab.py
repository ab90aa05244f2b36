"""The +caffe package in Octave, against the float64 evaluator and NumPy."""

import os
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from demitasse import caffe
from demitasse.commands.main import main
from helpers import SMALL_NET, assert_close, fully_connected, inputs, layer, model, normal, write

pytestmark = pytest.mark.needs("octave-cli")

# Arrays cross as raw floats, so Octave's column-major W x H x C x N is checked against NumPy's N x C x H x W.
PRELUDE = """
function x = take(name, sizes), f = fopen(name); x = reshape(fread(f, Inf, 'single'), sizes); fclose(f); end
function give(name, x)
  assert(class(x), 'single'); f = fopen(name, 'w'); fwrite(f, [ndims(x) size(x) x(:)'], 'single'); fclose(f);
end
function refuses(action, varargin)
  try, action(); catch problem
    assert(problem.identifier, 'demitasse:error', problem.message);
    for part = varargin, assert(~isempty(strfind(problem.message, part{1})), problem.message); end
    return
  end
  error('it was not refused: %s', func2str(action));
end
"""
REGRESSION = (
    inputs(x=(4, 3), y=(4, 2))
    + fully_connected("x", "fc", 2, "bias_term: false")
    + layer("EuclideanLoss", "fc y", "loss")
)


@pytest.fixture
def command(folder, capsys):
    def for_script(script):
        assert main(["matlab"]) == 0
        write("script.m", capsys.readouterr().out + PRELUDE + script)
        return ["octave-cli", "--norc", "--quiet", "--no-history", "script.m"]

    return for_script


@pytest.fixture
def octave(command):
    def run(script, **arrays):
        for name, array in arrays.items():
            array.tofile(name)
        loads = "".join(f"{name} = take('{name}', {list(array.shape[::-1])});\n" for name, array in arrays.items())
        done = subprocess.run(command(loads + script), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def given(name):
    rank, *rest = np.fromfile(name, np.float32)
    return np.reshape(rest[int(rank) :], np.int_(rest[: int(rank)])[::-1])


def test_classify_reshape_and_edit_a_weight(folder, octave):
    files, x, wide = model(folder, SMALL_NET), normal(2, 3, 8, 8), normal(1, 3, 8, 12)
    octave(
        """
        caffe.set_mode_cpu();
        assert(caffe.version(), '1.0.0');
        net = caffe.Net('net.prototxt', 'net.caffemodel', 'test');
        assert({net.inputs, net.outputs}, {{'data'}, {'prob'}});
        assert(net.blob_names, {'data'; 'conv'; 'pool'; 'score'; 'prob'});
        assert(net.layer_names{3}, 'relu');
        assert(net.layers('relu').type(), 'ReLU');
        assert(net.layer_vec(net.name2layer_index('conv')).params(1).shape, [3 3 3 4]);
        assert(net.blob_vec(net.top_id_vecs{4}).shape, [3 3 4 2]);
        out = net.forward({x});
        give('prob', out{1});
        give('pool', net.blobs('pool').get_data());

        net.blobs('data').reshape([12 8 3 1]);
        net.reshape();
        assert(net.blobs('prob').shape, [5 3 5 1]);
        weights = net.params('conv', 1).get_data();
        weights(3, 1, 2, 4) = 7;
        net.params('conv', 1).set_data(weights);
        net.layers('conv').params(2).set_data([1; 2; 3; 4]);
        net.blobs('data').set_data(wide);
        net.forward_prefilled();
        give('edited', net.blobs('prob').get_data());

        mkdir('où c''est'); cd('où c''est');
        net.save('poids "é".caffemodel');
        other = caffe.get_net('../net.prototxt', 'test');
        other.copy_from('poids "é".caffemodel');
        assert(other.params('conv', 1).get_data(), weights);
        """,
        x=x,
        wide=wide,
    )
    assert_close({name: given(name) for name in ("prob", "pool")}, files.expected({"data": x}, ["prob", "pool"]))
    files.weights["conv"][0][3, 1, 0, 2], files.weights["conv"][1][:] = 7, [1, 2, 3, 4]
    assert_close(given("edited"), files.expected({"data": wide})["prob"][0])
    assert (folder / "où c'est" / 'poids "é".caffemodel').exists()


def test_backward_and_solver_steps(folder, octave):
    x, y, w = normal(4, 3), normal(4, 2), normal(2, 3)
    write("net.prototxt", "force_backward: true\n" + REGRESSION)
    settings = 'base_lr: 0.125 lr_policy: "fixed" max_iter: 5 display: 1 snapshot: 2 snapshot_prefix: "s"'
    write("solver.prototxt", f'net: "net.prototxt" test_iter: [1, 1] test_interval: 9 {settings}')
    printed = octave(
        """
        solver = caffe.Solver('solver.prototxt');
        solver.net.params('fc', 1).set_data(w);
        solver.net.forward({x, y});
        diffs = solver.net.backward({1});
        give('dx', diffs{1});
        give('dw', solver.net.params('fc', 1).get_diff());
        solver.net.blobs('loss').set_diff(2);
        solver.net.backward_prefilled();
        assert(solver.net.blobs('x').get_diff(), 2 * diffs{1}, 1e-6);
        solver.net.blobs('loss').set_diff(1);
        solver.step(3);
        assert([solver.iter() numel(solver.test_nets)], [3 2]);
        give('w3', solver.test_nets(2).params('fc', 1).get_data());
        solver.restore('s_iter_2.solverstate');
        assert(solver.iter(), 2);
        solver.solve();
        net = solver.net;
        clear solver
        give('w5', net.params('fc', 1).get_data());
        """,
        x=x,
        y=y,
        w=w,
    )
    assert "Iteration 4, lr = 0.125\n" in printed
    assert_close(given("dx"), (x @ w.T - y) @ w / 4)
    assert_close(given("dw"), (x @ w.T - y).T @ x / 4)
    steps = [w]
    for _ in range(5):
        steps.append(steps[-1] - 0.125 * (x @ steps[-1].T - y).T @ x / 4)
    assert_close(given("w3"), steps[3])
    assert_close(given("w5"), steps[5])


def test_images_and_means(folder, octave):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    octave("""
        image = caffe.io.load_image('a.png');
        give('image', image);
        caffe.io.write_mean(image, 'mean.binaryproto');
        assert(caffe.io.read_mean('mean.binaryproto'), image);
        """)
    bgr = pixels.transpose(2, 0, 1)[::-1]
    np.testing.assert_array_equal(given("image"), bgr)
    mean = caffe.proto.caffe_pb2.BlobProto.FromString((folder / "mean.binaryproto").read_bytes())
    np.testing.assert_array_equal(caffe.io.blobproto_to_array(mean), bgr[None])


def test_errors_are_errors_and_the_net_survives_them(folder, octave):
    model(folder, SMALL_NET)
    write("other.prototxt", SMALL_NET.replace('name: "score"', 'name: "100%s new"'))
    printed = octave(r"""
        refuses(@() caffe.Net('no %d\n.prototxt', 'test'), 'no %d\n.prototxt: cannot read it');
        refuses(@() caffe.Net('net.prototxt', 'net.caffemodel'), 'must be ''train'' or ''test''');
        refuses(@() caffe.Net('net.prototxt'), 'use caffe.Net(');
        refuses(@() caffe.Net('net.prototxt', 1), 'text');
        net = caffe.Net('other.prototxt', 'net.caffemodel', 'test');
        x = ones(8, 8, 3, 2);
        before = net.forward({x});
        refuses(@() net.forward(x), 'cell array');
        refuses(@() net.forward({x, x}), '"data"', 'holds 2');
        refuses(@() net.forward({ones(2, 3, 8, 8)}), 'input "data" is 8x8x3x2', 'array is 2x3x8x8');
        refuses(@() net.forward({'text'}), 'real numbers', 'char');
        refuses(@() net.forward({x * 1i}), 'complex');
        refuses(@() net.forward({[]}), 'array is 0x0');
        refuses(@() net.blobs('pol'), 'no blob "pol"; did you mean "pool"?');
        refuses(@() net.params('conv', 3), '2 parameters');
        refuses(@() net.params('conv', 2).set_data(1:4), 'is 4x1', 'array is 1x4');
        refuses(@() net.blobs('data').reshape([8 8.5]), 'whole numbers');
        refuses(@() net.save('other.prototxt'), 'also an input');
        assert(net.forward({uint8(x)}), before);

        caffe.reset_all();
        fresh = caffe.Net('net.prototxt', 'test');
        refuses(@() net.forward({x}), 'reset_all');
        assert(fresh.blobs('data').shape, [8 8 3 2]);
        fclose('all');
        refuses(@() fresh.reshape(), 'create them again');
        setenv('DEMITASSE_PYTHON', [pwd() '/no python']);
        refuses(@() caffe.version(), 'cannot start', 'no python');
        """)
    assert 'warning: net.caffemodel has no weights for layer "100%s new"' in printed


LAYERS = """
import os, caffe
class Odd(caffe.Layer):
    def reshape(self, bottom, top): top[0].reshape(1)
    def forward(self, bottom, top):
        print("process", os.getpid())
        if bottom[0].data[0] == 1: raise ValueError("no ones")
        if bottom[0].data[0] == 2: os._exit(1)
    def __del__(self): print("freed")
"""


def is_running(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_the_life_of_the_python_process(folder, octave, monkeypatch):
    write("odd.py", LAYERS)
    write("net.prototxt", inputs(x=(1,)) + layer("Python", settings='python_param { module: "odd" layer: "Odd" }'))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    printed = octave("""
        net = caffe.Net('net.prototxt', 'test');
        refuses(@() net.forward({1}), 'odd.py', 'ValueError: no ones');
        refuses(@() net.forward({2}), 'process has ended');
        net = caffe.Net('net.prototxt', 'test');
        clear net
        disp('cleared');
        net = caffe.Net('net.prototxt', 'test');
        net.forward({0});
        """)
    assert "cleared\nfreed\n" in printed
    last, deadline = printed.rpartition("process ")[2].split()[0], time.monotonic() + 60
    while is_running(last):
        assert time.monotonic() < deadline, "Python outlived Octave"
        time.sleep(0.05)


def test_ctrl_c_stops_training_and_keeps_the_solver(folder, command):
    write("net.prototxt", REGRESSION)
    write("solver.prototxt", 'net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" display: 100')
    script = """
        solver = caffe.Solver('solver.prototxt');
        unwind_protect
          solver.step(1e9);
        unwind_protect_cleanup
          stopped = solver.iter();
          solver.step(2);
          fprintf('went on for %d\\n', solver.iter() - stopped);
        end
        """
    with subprocess.Popen(command(script), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Iteration 100," in line for line in process.stdout)
            process.send_signal(signal.SIGINT)
            assert "went on for 2" in process.communicate(timeout=60)[0]
        finally:
            process.kill()
