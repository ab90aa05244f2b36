"""Which team this process belongs to: that of the MPI launcher that started it, or one of its own."""

import logging
import os

from demitasse.runtime.log import log
from demitasse.runtime.team import Team

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")

_team: Team | None = None


def _launched_ranks() -> int:
    if os.environ.get("DEMITASSE_MPI") == "0":
        return 1
    # Slurm sets its count for any job, but a rank in PMIx only for one that may use MPI.
    names = (*_SIZE_VARIABLES, "SLURM_STEP_NUM_TASKS") if "PMIX_RANK" in os.environ else _SIZE_VARIABLES
    return next((int(size) for name in names if (size := os.environ.get(name, "")).isdecimal()), 1)


def rank_count() -> int:
    """Known without starting MPI."""
    return _team.size if _team else _launched_ranks()


def join(team: Team) -> Team:
    global _team
    _team = team
    log.setLevel(logging.INFO if team.leads else logging.WARNING)
    return team


def current_team() -> Team:
    """Under an MPI launcher, the first call waits for that of every other rank."""
    if _team or (size := _launched_ranks()) < 2:
        return _team or Team()
    from demitasse.runtime.mpi import MpiTeam

    return join(MpiTeam(size))
