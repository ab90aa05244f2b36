import re

from demitasse import caffe
from demitasse.caffe import utilities
from demitasse.runtime.log import console


def test_log(capsys, monkeypatch):
    monkeypatch.setattr(console, "level", console.level)
    caffe.init_log(0)
    caffe.log("100% done")
    caffe.init_log(1)
    caffe.log("hidden")
    assert re.fullmatch(r"I\d{4} \S+ +\d+ test_utilities.py:\d+\] 100% done\n", capsys.readouterr().err)


def test_timer(monkeypatch):
    monkeypatch.setattr(utilities, "perf_counter", iter([1, 1.5]).__next__)
    timer = caffe.Timer()
    timer.start()
    timer.start()
    assert timer.ms == timer.ms == 500
