"""pycaffe's calls for a script that starts one process for each GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from demitasse.runtime.gpu import load_nccl, new_nccl_id
from demitasse.runtime.launch import current_team, join
from demitasse.runtime.nccl import NcclTeam
from demitasse.support.errors import Error

if TYPE_CHECKING:
    from demitasse.caffe.solver import Solver


def solver_count() -> int:
    return current_team().size


def solver_rank() -> int:
    return current_team().rank


def _take_place(rank: int, count: int) -> None:
    if (rank, count) != (solver_rank(), solver_count()):
        if current_team().is_connected:
            raise Error(f"this process already trains as rank {solver_rank()} of {solver_count()}")
        join(NcclTeam(rank, count))


def set_solver_count(count: int) -> None:
    """For the solvers created from now on."""
    if count < 1:
        raise Error(f"solver_count is {count} but must be at least 1")
    _take_place(solver_rank(), count)


def set_solver_rank(rank: int) -> None:
    _take_place(rank, solver_count())


def set_multiprocess(multiprocess: bool) -> None:
    """Ranks are always processes."""


def has_nccl() -> bool:
    try:
        load_nccl()
    except Error:
        return False
    return True


class NCCL:
    """Joins a solver to those of the other processes that were given the same `uid`."""

    new_uid = staticmethod(new_nccl_id)

    def __init__(self, solver: Solver, uid: bytes) -> None:
        self._solver, team, options = solver, solver._team, solver._engine.compiler.options
        if not options.target.is_gpu:
            raise Error("NCCL needs a solver on a GPU; call set_mode_gpu before creating it")
        if isinstance(team, NcclTeam) and team.size > 1 and not team.is_connected:
            team.connect(options.gpu, uid)

    def bcast(self) -> None:
        """Give every solver the weights, history and place in the data of rank 0."""
        self._solver._follow_leader()
