from demitasse.compiler.definition import define
from demitasse.compiler.stretches import Stretch, cut
from demitasse.protos.text import read_net
from helpers import inputs, layer, write


def test_stretches_pass_on_only_what_is_read_later(folder):
    text = (
        inputs(x=(2,))
        + layer("TanH", "x", "a")
        + layer("AbsVal", "a", "b")
        + layer("Python", "b", "c")
        + layer("ReLU", "c", "c", name="in place")
        + layer("Eltwise", "c x", "d")
        + layer("Python", "c d", "e")
        + layer("Python", "e", "f")
        + layer("Silence", "f", "")
    )
    steps = cut(define(read_net(write("net.prototxt", text))), range(9), {0, 3, 6, 7}, ["f"])
    assert steps == [0, Stretch([1, 2], ["x"], ["b"]), 3, Stretch([4, 5], ["c", "x"], ["c", "d"]), 6, 7]
