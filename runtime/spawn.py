"""Starting a rank for each of this machine's GPUs, and watching over them as an MPI launcher would."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from demitasse.runtime.gpu import new_nccl_id
from demitasse.runtime.launch import join
from demitasse.runtime.nccl import NcclTeam
from demitasse.support.errors import Error


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_rank(work: Callable[[int], object], gpus: Sequence[int], rank: int, unique_id: object) -> None:
    os.setsid()  # or Ctrl-C would come twice: from the terminal, and passed on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        with join(NcclTeam(rank, len(gpus)).connect(gpus[rank], unique_id)).failing_together():
            work(gpus[rank])
    except BaseException as error:
        if isinstance(error, Error):
            print(f"demitasse: {error}", file=sys.stderr, flush=True)
        elif not isinstance(error, KeyboardInterrupt):
            traceback.print_exc()
        os._exit(1)  # closing NCCL would wait for the other ranks


def run_on_gpus(work: Callable[[int], object], gpus: Sequence[int]) -> None:
    """Call `work`, which must pickle, with each GPU in a process of its own. Signals go to the first."""
    context, unique_id = multiprocessing.get_context("spawn"), new_nccl_id()
    ranks = [context.Process(target=_run_rank, args=(work, gpus, rank, unique_id)) for rank in range(len(gpus))]

    def pass_on(number: int, frame: object) -> None:
        if ranks[0].pid and ranks[0].is_alive():
            os.kill(ranks[0].pid, number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)}
    running = {}
    try:
        for gpu, process in zip(gpus, ranks, strict=True):
            process.start()
            running[process] = gpu
        while running:
            ended = wait([process.sentinel for process in running])
            for process in [process for process in running if process.sentinel in ended]:
                process.join()
                if process.exitcode:
                    raise Error(f"the process for GPU {running[process]} ended with status {process.exitcode}")
                del running[process]
    finally:
        for process in running:
            process.kill()
            process.join()
        for number, handler in before.items():
            signal.signal(number, handler)
