"""print the line that makes the caffe package available in MATLAB or Octave

examples:
  demitasse matlab >> ~/.octaverc
  demitasse matlab >> ~/Documents/MATLAB/startup.m

Or, for one session, at their prompt: [~, setup] = system('demitasse matlab'); eval(setup)
"""

import argparse
import sys

from demitasse.support.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.caffe import matlab

    if sys.platform == "win32":
        raise Error("the caffe package for MATLAB and Octave needs named pipes, so it works on Linux and macOS only")
    print(f"addpath({_literal(matlab.__path__[0])}); setenv('DEMITASSE_PYTHON', {_literal(sys.executable)});")
