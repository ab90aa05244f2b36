"""Files as people's editors save them give what the clean file does."""

import pytest

from demitasse.apps.image_model import read_labels
from demitasse.commands.curves import read_curves
from demitasse.protos.text import read_net, read_solver
from demitasse.runtime.data.lists import read_image_list, read_lines
from demitasse.runtime.data.windows import _read_windows
from helpers import refused, write

SAVED = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" 7", "\t7"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\t\n"),
    "no last line end": str.rstrip,
}
FILES = {
    "net": ('# a\nlayer {\n name: "é" } # b\nlayer { top: "c" }\n', lambda p: len(read_net(p).net.layer), 2),
    "solver": ("# a\nbase_lr: 1 # b\nmax_iter: 7\n", lambda p: read_solver(p).max_iter, 7),
    "images": ("a b.jpg 7\né.png 0\n", read_image_list, [("a b.jpg", 7), ("é.png", 0)]),
    "HDF5 files": ("a b.h5\né.h5\n", lambda p: [line for _, line in read_lines(p)], ["a b.h5", "é.h5"]),
    "labels": ("tabby cat\ncafé\n", read_labels, ["tabby cat", "café"]),
    "windows": (
        "# 0\né b.jpg\n3\n9\n9\n1\n2 0.5 1 2 7 8\n",
        lambda p: [(window.image, window.label, window.box) for window in _read_windows(p, "")],
        [("é b.jpg", 2, (1, 2, 7, 8))],
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_each_way_of_saving(folder, kind):
    text, read, expected = FILES[kind]
    for way, save in SAVED.items():
        assert read(write("file", save(text))) == expected, way
    with refused("file: this is not UTF-8", "UTF-16"):
        read(write("file", text.encode("utf-16")))


def test_a_log_with_any_line_endings(folder):
    for way, save in SAVED.items():
        log = write("log", save("Iteration 1, loss = 2\nIteration 2, loss = 1\n"))
        assert read_curves(log) == {"loss": {1: 2, 2: 1}}, way
