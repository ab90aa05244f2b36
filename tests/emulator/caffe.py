"""`demitasse.caffe` in GPU mode on the emulator, for suites that take a pycaffe module."""

import emulator
from demitasse import caffe

emulator.install()
caffe.set_mode_gpu()


def __getattr__(name):
    return getattr(caffe, name)
