"""What keeps one rank's net in step with those of the others."""

from collections.abc import Mapping, Sequence

from demitasse.caffe import resume
from demitasse.caffe.engine import Engine
from demitasse.caffe.hosts import PythonHost, SinkHost
from demitasse.caffe.store import Store
from demitasse.compiler.training import diff_name
from demitasse.runtime.buckets import GradientSums
from demitasse.runtime.data.source import Shard
from demitasse.runtime.executor import Executor, Interludes
from demitasse.runtime.log import log
from demitasse.runtime.state import SEED
from demitasse.runtime.team import Team
from demitasse.support.errors import Error


def _take_shards(store: Store, team: Team) -> list[str]:
    """Returns the places of the Python layers that give data, which only their authors can shard."""
    layers = [(store.net.layers[position], host) for position, host in store.hosts.items()]
    for layer, host in layers:
        if isinstance(host, SinkHost):
            raise Error(f"{layer.place}: every rank would write its file; leave it out, or run one process")
    for source in store.sources:
        source.source.take_shard(Shard(team.rank, team.size))
    return [layer.place for layer, host in layers if isinstance(host, PythonHost) and not layer.bottoms]


def share_out_batches(store: Store, team: Team) -> None:
    """Have the ranks' forward passes, taken in turn, give what those of one process would."""
    for place in _take_shards(store, team):
        raise Error(f"{place}: every rank would get the same data from it; run one process")
    if store.recalled:
        raise Error(f"{store.net.path}: each batch depends on the state that the one before left; run one process")


class Peers:
    def __init__(self, team: Team, engine: Engine, learned: Sequence[str]) -> None:
        self._team, self._engine, self._learned, store = team, engine, learned, engine.store
        if not 0 <= team.rank < team.size:
            raise Error(f"solver_rank is {team.rank} but must be from 0 to {team.size - 1}")
        for place in _take_shards(store, team):
            log.info(f"{place}: it must choose each rank's data itself, by caffe.solver_rank() or at random")
        self._sums = GradientSums({diff_name(key): engine.parameter_diff(key) for key in reversed(learned)})
        log.info(f"Training on {team.size} ranks, each with a batch of its own")

    def _carrier(self) -> Team:
        options = self._engine.compiler.options
        return self._team.carrier(options.gpu if options.target.is_gpu else None)

    def _check_alike(self) -> None:
        device = "a GPU" if self._engine.compiler.options.target.is_gpu else "the CPU"
        shapes = [(key, memory.shape, key in self._learned) for key, memory in self._engine.store.parameters.items()]
        first, *others = self._team.gather((device, shapes))
        for rank, (device, shapes) in enumerate(others, 1):
            if device != first[0]:
                raise Error(f"rank 0 would train on {first[0]} but rank {rank} on {device}; all need the same kind")
            if shapes != first[1]:
                raise Error(f"the nets of rank 0 and rank {rank} have different parameters; give all the same files")

    def follow_leader(self, history: Mapping[str, tuple[int, ...]]) -> None:
        """Take on all that a snapshot of the leader would hold, but with random numbers of this rank's own."""
        team, engine, store = self._team, self._engine, self._engine.store
        self._check_alike()
        engine.forget()
        for key in store.parameters:
            team.copy_from_leader(engine.expose_parameter(key).array)
        for name, shape in history.items():
            team.copy_from_leader(store.arrays.sized(name, shape).array)
        captured = team.lead(lambda: resume.capture([store]))
        if captured and not team.leads:
            resume.resume([store], captured, "rank 0")
            # A layer draws from the seed plus its position.
            store.arrays[SEED][...] = (int(store.arrays[SEED]) + team.rank * len(store.net.layers)) % 2**23

    def interludes(self, executor: Executor) -> Interludes:
        return self._sums.interludes(self._carrier(), executor)

    def finish_sums(self) -> None:
        self._sums.finish(self._carrier())
