"""pycaffe's ways to make a solver."""

from demitasse.caffe.solver import Solver
from demitasse.support.files import StrPath


class _PycaffeSolver(Solver):
    """As in pycaffe, `set_mode_gpu` chooses the device and the file does not."""

    _follows_mode = True


def get_solver(solver_file: StrPath) -> Solver:
    return _PycaffeSolver(solver_file)


class SGDSolver(_PycaffeSolver):
    _type = "SGD"


class NesterovSolver(_PycaffeSolver):
    _type = "Nesterov"


class AdaGradSolver(_PycaffeSolver):
    _type = "AdaGrad"


class RMSPropSolver(_PycaffeSolver):
    _type = "RMSProp"


class AdaDeltaSolver(_PycaffeSolver):
    _type = "AdaDelta"


class AdamSolver(_PycaffeSolver):
    _type = "Adam"
