"""`demitasse.Solver`."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np
from numpy.typing import ArrayLike

from demitasse.caffe import debugging
from demitasse.caffe.nccl import NCCL
from demitasse.caffe.net import Net
from demitasse.caffe.peers import Peers
from demitasse.caffe.settings import current_device, new_generator
from demitasse.caffe.snapshots import Snapshots
from demitasse.caffe.stages import run_into
from demitasse.caffe.training_plan import training_plan
from demitasse.compiler.definition import add_to_state
from demitasse.compiler.options import choose_options
from demitasse.compiler.solver_settings import check_settings, solver_nets
from demitasse.compiler.training import NORM, RATE, Training
from demitasse.compiler.variants import Variants
from demitasse.net import as_floats
from demitasse.protos.matching import match_weights, unmatched_layers
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.text import read_solver
from demitasse.protos.weights import read_weights
from demitasse.report import MemoryPlan
from demitasse.runtime.executor import IndexFault
from demitasse.runtime.gpu import existing_gpu, gpu_count
from demitasse.runtime.launch import current_team
from demitasse.runtime.log import log
from demitasse.runtime.native import Array
from demitasse.runtime.rates import bias_correction
from demitasse.runtime.solver_loop import Progress, Scores, SolverLoop
from demitasse.runtime.team import Team
from demitasse.support.errors import Error, listed, printable
from demitasse.support.files import StrPath

Batch = Mapping[str, ArrayLike]


class Solver(SolverLoop):
    """Trains the net that a solver prototxt names.

    weights: .caffemodel files to fine-tune from, instead of any that the solver names.
    device: "cpu", "cuda" or "cuda:N". By default a GPU if the file says `solver_mode: GPU` and there is one.
    precision: of the factors in convolutions and matrix products; weights and sums stay fp32.
    threads: by default OMP_NUM_THREADS, else every core that the process may use.
    level, stages: added to the training net's state.

    Under an MPI launcher it is one of `ranks` solvers that train together, and `rank` says which.
    """

    _type: str | None = None  # overrides the file's
    _follows_mode = False

    def __init__(
        self,
        solver_file: StrPath,
        weights: StrPath | Sequence[StrPath] | None = None,
        *,
        device: str | None = None,
        precision: str = "fp32",
        threads: int | None = None,
        level: int | None = None,
        stages: Sequence[str] = (),
    ) -> None:
        path, p = os.fspath(solver_file), read_solver(solver_file)
        p.type = self._type or p.type
        add_to_state(p.train_state, stages, level)
        check_settings(p, path)
        self._snapshots = Snapshots(p, path)
        team = current_team()
        if p.snapshot:
            team.lead(self._snapshots.check_prefix)
        mode = current_device() if self._follows_mode and not device else None
        train, tests = solver_nets(p, path)
        super().__init__(p, train.name, team)
        generator = np.random.default_rng(p.random_seed) if p.random_seed >= 0 else new_generator()
        options = choose_options(
            None, team.threads(threads), team.device(device) or mode or _device_in(p, team), precision
        )
        self.net = Net._of(train, generator, options, mode)
        self.test_nets = [Net._of(test, generator, options, mode, self.net) for test in tests]
        self._engine, self._arrays = self.net._engine, self.net._store.arrays
        self._training = training = Training(self.net._definition, self.net._store.table, p, team.size)
        self._update = Variants(self._engine.compiler, self._arrays.memories, [], training.update)
        self._update_names = {key: training.update_name(key) for key in training.learned}
        self._arrays[RATE] = np.zeros((), np.float32)
        self._callbacks: list[tuple[Callable[[], object], Callable[[], object]]] = []
        self._batches: Iterator[Batch] | None = None
        self._test_batches: list[Iterator[Batch]] = []  # for each test net
        self._taken: list[Batch] = []  # for the iteration at hand
        self._is_watched = True  # a script may read hidden blobs of the test nets
        files = [weights] if isinstance(weights, str | os.PathLike) else weights
        if files is None:
            files = [name.strip() for names in p.weights for name in names.split(",")]
        team.lead(partial(self._fine_tune, files))
        self._peers = Peers(team, self._engine, training.learned) if team.size > 1 else None
        self._follow_leader()
        self._has_trained = False

    def _follow_leader(self) -> None:
        if self._peers and self._team.is_connected:
            self.iter, self._current_step = self._team.gather((self.iter, self._current_step))[0]
            self._peers.follow_leader(self._snapshots.history(self.net))

    def _fine_tune(self, files: Sequence[StrPath]) -> None:
        slots = self.net._store.table.slots
        copied: dict[str, Array] = {}
        for path in files:
            log.info(f"Finetuning from {path}")
            stored = read_weights(path)
            for net in (*self.test_nets, self.net):
                net._load(found := match_weights(net._store.table.slots, stored, str(path)))
            copied |= found
            for name, blobs in stored:
                if blobs:
                    log.info(f"{'Copying' if name in self.net.params else 'Ignoring'} source layer {printable(name)}")
        if files and (fresh := unmatched_layers(slots, copied)):
            log.info(f"Newly filled, as no file has weights for them: {listed(fresh)}")

    def _begin_training(self) -> None:
        if not self._has_trained:  # a script may have set the weights since the solver was made, on one rank or all
            self._follow_leader()
        self._has_trained = True

    def step(self, iters: int = 1, /, **batch: ArrayLike) -> float:
        """Train for some iterations, on the arrays in `batch` if the net has inputs. Returns the last loss."""
        if batch:
            _feed(self.net, batch)
        self._begin_training()
        self._run(iters)
        return self._losses[-1] if self._losses else float("nan")

    def solve(
        self,
        resume_file: StrPath | None = None,
        *,
        batches: Iterable[Batch] | None = None,
        test_batches: Sequence[Batch] = (),
        on_step: Callable[[Progress], object] | None = None,
    ) -> None:
        """Train up to max_iter, or until `batches`, which has the net's inputs for each pass, runs out.

        Test nets that have inputs go round and round `test_batches`, `test_iter` at a time.
        """
        if self.param.snapshot_after_train:
            self._team.lead(self._snapshots.check_prefix)
        if resume_file is not None:
            self.restore(resume_file)
        self._begin_training()
        self._batches = None if batches is None else iter(batches)
        self._test_batches = [cycle(test_batches) for _ in self.test_nets]
        self.on_step += filter(None, [on_step])
        try:
            self._solve()
        finally:
            self._batches, self._test_batches = None, []
            if on_step:
                self.on_step.remove(on_step)

    def add_callback(
        self, on_start: Callable[[], object] | NCCL, on_gradients_ready: Callable[[], object] = lambda: None
    ) -> None:
        """Call these before each iteration, and between its backward pass and its update."""
        if not isinstance(on_start, NCCL):  # whose work is done in any case
            self._callbacks.append((on_start, on_gradients_ready))

    @property
    def memory(self) -> MemoryPlan:
        """The kernels and the memory plan of a step, at the shapes that the data has now."""
        shapes = {name: self.net.blobs[name].shape for name in self._training.net.fed}
        return training_plan(self._training, shapes, self._engine.compiler.options)[1]

    def _take_batches(self) -> bool:
        if self._batches is not None:
            self._taken = list(islice(self._batches, self.param.iter_size))
            return len(self._taken) == int(self.param.iter_size)
        self._taken = []
        return True

    def _train(self, rate: float, displayed: bool) -> float:
        p, engine, training = self.param, self._engine, self._training
        debug = displayed and p.debug_info
        for on_start, _ in self._callbacks:
            on_start()
        if self._taken:
            _feed(self.net, self._taken[0])
        self._arrays[RATE][...] = rate * bias_correction(p, self.iter)
        unobserved = not (self._callbacks or debug)
        overlap = self._peers.interludes if self._peers and unobserved else None
        if p.iter_size == 1 and unobserved:
            if overlap and engine.run(training.gradients, interludes=overlap):
                engine.replaced_diffs()
                return self._conclude(engine.store.loss())
            if not overlap and (whole := self._fused_step()) is not None:
                return whole
        engine.forget()
        self.net.clear_param_diffs()
        loss = 0.0
        for index in range(p.iter_size):
            if self._taken and index:
                _feed(self.net, self._taken[index])
            if debug or not engine.run(training.accumulate, interludes=overlap if index == p.iter_size - 1 else None):
                engine.forward(
                    range(len(self.net.layers)), observer=partial(debugging.log_forward, engine) if debug else None
                )
                engine.backward(observer=partial(debugging.log_backward, engine) if debug else None)
            loss += engine.store.loss()
        if debug:
            debugging.log_norms(engine)
        for _, on_gradients_ready in self._callbacks:
            on_gradients_ready()
        return self._conclude(loss / int(p.iter_size))

    def _fused_step(self) -> float | None:
        """Its loss, or None if the net cannot be run that way."""
        try:
            if not self._engine.run(self._training.step, learned=self._training.learned):
                return None
        except IndexFault as fault:
            if fault.limit == 1 and not math.isfinite(fault.index):  # how the step reports such a loss
                return fault.index
            raise
        self._updated()
        return self._engine.store.loss()

    def _conclude(self, loss: float) -> float:
        """From this rank's diffs and loss to the update and the loss of all ranks."""
        if self._peers:
            self._peers.finish_sums()
        (loss,) = self._team.means(loss)
        if math.isfinite(loss):
            self._apply()
        return loss

    def _apply(self) -> None:
        for key in self.net._store.parameters:
            self._engine.parameter_diff(key)
        self._engine.will_change(self._training.learned)
        if self._update.compiler is not self._engine.compiler:
            self._update.use(self._engine.compiler)
        run_into(self._update, {}, self._arrays)
        self._updated()

    def _updated(self) -> None:
        self._engine.updated(self._update_names)
        limit = self.param.clip_gradients
        if limit >= 0 and (norm := float(self._arrays.get(NORM, 0))) > limit:
            log.info(
                f"Gradient clipping: scaling down gradients (L2 norm {norm:g} > {limit:g}) "
                f"by scale factor {limit / norm:g}"
            )

    def apply_update(self) -> None:
        """Update the weights from the diffs that `net.backward()` has left, and count an iteration."""
        self._begin_training()
        self._arrays[RATE][...] = self._next_rate() * bias_correction(self.param, self.iter)
        self._conclude(0)
        self.iter += 1

    def _train_scores(self) -> Scores:
        return _scores_of(self.net)

    def _forward(self, test_net: int | None) -> tuple[float, Scores]:
        net = self.net if test_net is None else self.test_nets[test_net]
        if test_net is not None and net.inputs and self._test_batches:
            for batch in islice(self._test_batches[test_net], 1):
                _feed(net, batch)
        debug = self.param.debug_info and test_net is not None
        net._engine.forward(observer=partial(debugging.log_forward, net._engine) if debug else None)
        if not self._is_watched:
            net._engine.forget()
        return net._store.loss(), _scores_of(net)

    def _write_snapshot(self) -> None:
        self._snapshots.write([self.net, *self.test_nets], self.iter, self._current_step)

    def restore(self, path: StrPath) -> None:
        """Go on from a .solverstate. If it does not fit, the weights and the iteration stay as they are."""

        def read() -> None:
            self.iter, self._current_step = self._snapshots.read([self.net, *self.test_nets], path)

        self._team.lead(read)
        self._follow_leader()


def _device_in(settings: Message, team: Team) -> str:
    if settings.HasField("solver_mode") and enum_name(settings, "solver_mode") == "GPU":
        try:
            return f"cuda:{(existing_gpu(settings.device_id) + team.local_rank) % gpu_count()}"
        except Error as error:
            log.info(f"solver_mode is GPU, but it trains on the CPU, as {error}")
    return "cpu"


def _feed(net: Net, batch: Batch) -> None:
    if not isinstance(batch, Mapping):
        raise Error(f"a batch is a dict of arrays by input name ({listed(net.inputs)}), not a {type(batch).__name__}")
    net._check_inputs(batch)
    for name, values in batch.items():
        array = as_floats(name, values)
        net._store.blobs[name].reshape(array.shape).array[...] = array


def _scores_of(net: Net) -> Scores:
    return Scores({name: net._store.blobs[name].array for name in net.outputs}, net._store.loss_weights)
