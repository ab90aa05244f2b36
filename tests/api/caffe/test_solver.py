import math
import os
from pathlib import Path

import numpy as np
import pytest
from training import NET, XAVIER, messages, snapshots, weights_of, write_net_and_data, write_solver

import demitasse
from demitasse import caffe
from helpers import assert_close, caffemodel, fully_connected, inputs, layer, normal, refused, write

BATCHES = [{"x": normal(4, 3, seed=seed), "y": normal(4, 2, seed=seed)} for seed in range(8)]
LR_MULT, DECAY_MULT = (1, 2), (1.5, 0)


@pytest.fixture
def linear(folder):
    multipliers = "param { decay_mult: 1.5 } param { lr_mult: 2 decay_mult: 0 } type:"
    fit = fully_connected("x", "fit", 2, XAVIER).replace("type:", multipliers, 1)
    write("net.prototxt", inputs(x=(4, 3), y=(4, 2)) + fit + layer("EuclideanLoss", "fit y", "loss"))


@pytest.fixture
def small(folder):
    write_net_and_data()


def least_squares(weights, batch):
    """The loss, and the gradients of the weights and the bias."""
    error = batch["x"] @ weights[0].T + weights[1] - batch["y"]
    return np.sum(error**2) / 8, [error.T @ batch["x"] / 4, error.sum(axis=0) / 4]


def update(p, g, rate, memory, count):
    """The textbook rules. `memory` is two arrays, which this changes."""
    first, second = memory
    if p.type in ("SGD", "Nesterov"):
        first[...] = p.momentum * first + rate * g
        return first if p.type == "SGD" else p.momentum * first + rate * g
    if p.type == "AdaDelta":
        first += (1 - p.momentum) * (g**2 - first)
        step = g * np.sqrt(second + p.delta) / np.sqrt(first + p.delta)
        second += (1 - p.momentum) * (step**2 - second)
        return rate * step
    if p.type == "Adam":
        first += (1 - p.momentum) * (g - first)
        second += (1 - p.momentum2) * (g**2 - second)
        return rate * np.sqrt(1 - p.momentum2**count) / (1 - p.momentum**count) * first / (np.sqrt(second) + p.delta)
    first += g**2 if p.type == "AdaGrad" else (1 - p.rms_decay) * (g**2 - first)
    return rate * g / (np.sqrt(first) + p.delta)


@pytest.mark.parametrize(
    "settings",
    [
        {"type": '"SGD"'},
        {"type": '"Nesterov"'},
        {"type": '"AdaGrad"', "momentum": None},
        {"type": '"RMSProp"', "momentum": None, "rms_decay": 0.8},
        {"type": '"AdaDelta"', "delta": 0.01},
        {"type": '"Adam"', "momentum2": 0.9},
        {"solver_type": "NESTEROV", "regularization_type": '"L1"'},
        {"clip_gradients": 1.5},
        {"type": '"Adam"', "iter_size": 2, "clip_gradients": 3},
    ],
    ids=str,
)
def test_updates_are_the_textbooks(linear, settings):
    solver = demitasse.Solver(write_solver(weight_decay=0.1, max_iter=4, **settings))
    p, blobs, seen = solver.param, solver.net.params["fit"], []
    weights = [np.float64(blob.data) for blob in blobs]
    memories = [np.zeros((2, *array.shape)) for array in weights]
    solver.solve(batches=BATCHES, on_step=seen.append)
    for count in range(1, 5):
        batches = BATCHES[(count - 1) * p.iter_size : count * p.iter_size]
        losses, each = zip(*(least_squares(weights, batch) for batch in batches), strict=True)
        assert (seen[count - 1].iteration, seen[count - 1].loss) == (count, pytest.approx(np.mean(losses), 1e-4))
        gradients = [sum(parts) for parts in zip(*each, strict=True)]
        norm = math.sqrt(sum(np.sum(g**2) for g in gradients))
        scale, steps = (min(1, p.clip_gradients / norm) if p.clip_gradients > 0 else 1) / p.iter_size, []
        for w, g, memory, lr_mult, decay_mult in zip(weights, gradients, memories, LR_MULT, DECAY_MULT, strict=True):
            decay = p.weight_decay * decay_mult * (np.sign(w) if p.regularization_type == "L1" else w)
            steps.append(update(p, g * scale + decay, p.base_lr * lr_mult, memory, count))
            w -= steps[-1]
    for blob, array, step in zip(blobs, weights, steps, strict=True):
        assert_close(blob.data, array)
        assert_close(blob.diff, step)


@pytest.mark.parametrize(
    ("policy", "factors"),
    [
        ("fixed", [1] * 6),
        ("step", [1, 1, 0.5, 0.5, 0.25, 0.25]),
        ("exp", 0.5 ** np.arange(6)),
        ("inv", 1 / (1 + 0.5 * np.arange(6)) ** 2),
        ("multistep", [1, 0.5, 0.5, 0.5, 0.25, 0.25]),
        ("poly", (1 - np.arange(6) / 6) ** 2),
        ("sigmoid", 1 / (1 + np.exp(1 - 0.5 * np.arange(6)))),
    ],
)
def test_rate_policies(linear, policy, factors):
    settings = {"gamma": 0.5, "power": 2, "stepsize": 2, "stepvalue": [1, 4], "max_iter": 6, "momentum": 0}
    solver, seen = demitasse.Solver(write_solver(lr_policy=f'"{policy}"', **settings)), []
    weights = [np.float64(blob.data) for blob in solver.net.params["fit"]]
    foretold = [solver.lr]
    solver.on_step.append(lambda at: foretold.append(solver.lr))
    solver.solve(batches=BATCHES, on_step=seen.append)
    assert [at.rate for at in seen] == foretold[:-1] == pytest.approx(0.05 * np.array(factors))
    for factor, batch in zip(factors, BATCHES, strict=False):
        for w, g, lr_mult in zip(weights, least_squares(weights, batch)[1], LR_MULT, strict=True):
            w -= 0.05 * factor * lr_mult * g
    assert_close(solver.net.params["fit"][0].data, weights[0])


def test_average_loss_and_running_out_of_batches(linear):
    solver, seen = demitasse.Solver(write_solver(base_lr=0, average_loss=2, max_iter=100)), []
    losses = [least_squares([blob.data for blob in solver.net.params["fit"]], batch)[0] for batch in BATCHES[:3]]
    solver.solve(batches=BATCHES[:3], on_step=seen.append)
    assert [at.loss for at in seen] == pytest.approx([losses[0], np.mean(losses[:2]), np.mean(losses[1:])], 1e-4)
    assert snapshots() == ["solver_iter_3.caffemodel", "solver_iter_3.solverstate"]


def test_test_batches(linear):
    solver = demitasse.Solver(write_solver(max_iter=2, test_iter=3, test_interval=2))
    solver.solve(batches=BATCHES, test_batches=BATCHES[5:])
    weights = list(weights_of(solver.net).values())
    assert_close(solver.test_scores[0], {"loss": np.mean([least_squares(weights, batch)[0] for batch in BATCHES[5:]])})


@pytest.mark.parametrize(
    ("batch", "part"),
    [
        ((normal(4, 3), normal(4, 2)), "not a tuple"),
        ({"x": normal(4, 3)}, 'its inputs are "x", "y"'),
        ({"x": "x.npy", "y": normal(4, 2)}, "real numbers"),
        ({"x": normal(4, 5), "y": normal(4, 2)}, 'layer "fit"'),
        ({"x": normal(4, 3), "y": normal(3, 2)}, 'layer "loss"'),
    ],
)
def test_a_bad_batch_leaves_the_solver_usable(linear, batch, part):
    solver = demitasse.Solver(write_solver(max_iter=2))
    with refused(part):
        solver.solve(batches=[batch])
    loss, _ = least_squares(list(weights_of(solver.net).values()), BATCHES[0])
    assert (solver.step(**BATCHES[0]), solver.iter) == (pytest.approx(loss, 1e-4), 1)


def test_a_class_overrides_the_files_type(linear):
    path = write_solver(type='"Nesterov"')
    assert (caffe.AdamSolver(path).param.type, caffe.get_solver(path).param.type) == ("Adam", "Nesterov")


def test_a_step_by_hand_and_one_with_callbacks_equal_the_fused_one(linear):
    fused, by_hand, called = (caffe.get_solver(write_solver()) for _ in range(3))
    calls = []
    called.add_callback(lambda: calls.append("start"), lambda: calls.append("ready"))
    for batch in BATCHES[:2]:
        fused.step(**batch)
        called.step(**batch)
        by_hand.net.clear_param_diffs()
        by_hand.net.forward(**batch)
        by_hand.net.backward()
        by_hand.apply_update()
    assert (calls, by_hand.iter) == (["start", "ready"] * 2, 2)
    assert_close(weights_of(by_hand.net), weights_of(fused.net))
    assert_close(weights_of(called.net), weights_of(fused.net))


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_hidden_blobs_and_diffs_are_from_before_the_update(linear, kind):
    solver = demitasse.Solver(write_solver(type=f'"{kind}"'))
    for batch in BATCHES[:3]:
        w, b = weights_of(solver.net).values()
        solver.step(**batch)
        solver.net.blobs["x"].data[...] = 7
        assert_close(solver.net.blobs["fit"].data, batch["x"] @ w.T + b)
        assert_close(solver.net.blobs["fit"].diff, (batch["x"] @ w.T + b - batch["y"]) / 4)


def test_looking_changes_nothing(small):
    watched, unwatched = (demitasse.Solver(write_solver()) for _ in range(2))
    for _ in range(3):
        watched.step(1)
        assert all(np.isfinite(blob.data + blob.diff).all() for blob in watched.net.blobs.values())
    unwatched.step(3)
    assert_close(weights_of(watched.net), weights_of(unwatched.net), 1e-5)


def test_memory_data(folder):
    data = layer("MemoryData", "", "x y", "memory_data_param { batch_size: 2 channels: 3 height: 1 width: 1 }")
    write("net.prototxt", data + fully_connected("x", "fit", 1) + layer("EuclideanLoss", "fit y", "loss"))
    solver, x = demitasse.Solver(write_solver(base_lr=0.1)), normal(8, 3)
    with refused("set_input_arrays"):
        solver.step(1)
    solver.net.set_input_arrays(x.reshape(8, 3, 1, 1), x @ np.float32([1, -2, 3]))
    solver.step(400)
    assert_close(solver.net.params["fit"][0].data, np.float32([[1, -2, 3]]), 1e-3)


def test_test_nets_follow_the_training_nets_weights(small):
    solver = demitasse.Solver(write_solver(test_iter=1, test_interval=2))
    for _ in range(2):
        solver.step(2)
        net, (w, b) = solver.test_nets[0], (blob.data for blob in solver.net.params["score"])
        scores = net.forward(blobs=["score"])["score"]
        assert_close(scores, net.blobs["hidden"].data @ w.T + b)
    assert set(solver.test_scores[0]) == {"accuracy", "loss"}


def test_the_same_seed_gives_the_same_bits(small):
    def trained(seed):
        solver = demitasse.Solver(write_solver(random_seed=seed))
        solver.step(9)
        return np.concatenate([array.ravel() for array in weights_of(solver.net).values()]).tobytes()

    assert trained(1) == trained(1) != trained(2)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"type": '"Adamm"'}, 'did you mean "Adam"?'),
        ({"lr_policy": None}, "unknown lr_policy"),
        ({"lr_policy": '"step"'}, "stepsize is 0"),
        ({"type": '"AdaGrad"'}, "takes no momentum"),
        ({"iter_size": 0}, "iter_size is 0"),
        ({"test_iter": 1}, "test_interval is 0"),
        ({"test_net": '"net.prototxt"'}, "needs a test_iter"),
        ({"train_net": '"net.prototxt"'}, "exactly one of"),
        ({"net": '"nets.prototxt"'}, "nets.prototxt: cannot read it"),
    ],
)
def test_bad_settings(linear, settings, part):
    with refused(part):
        demitasse.Solver(write_solver(**settings))


# Snapshots


@pytest.mark.parametrize(
    ("form", "suffix"), [("BINARYPROTO", ""), pytest.param("HDF5", ".h5", marks=pytest.mark.needs("h5py"))]
)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_a_resumed_run_has_the_unbroken_runs_bits(small, form, suffix, kind):
    policy = {"lr_policy": '"multistep"', "stepvalue": [2, 9], "gamma": 0.5, "test_iter": 2, "test_interval": 3}
    path = write_solver(type=f'"{kind}"', snapshot_format=form, snapshot=7, max_iter=12, random_seed=None, **policy)
    unbroken, resumed = demitasse.Solver(path), demitasse.Solver(path)
    unbroken.solve()
    assert snapshots() == [f"solver_iter_{n}.{file}{suffix}" for n in (12, 7) for file in ("caffemodel", "solverstate")]
    os.mkdir("moved")
    for name in snapshots():
        os.rename(name, f"moved/{name}")
    resumed.solve(f"moved/solver_iter_7.solverstate{suffix}")
    assert_close(weights_of(resumed.net), weights_of(unbroken.net), 0)
    assert_close(resumed.test_scores[0], unbroken.test_scores[0], 0)


def test_a_second_run_to_the_same_iteration_is_saved_too(small):
    solver = demitasse.Solver(write_solver(max_iter=3))
    solver.step(1)
    solver.snapshot()
    solver.solve()
    solver.param.base_lr /= 2
    solver.solve("solver_iter_1.solverstate")
    trained = weights_of(solver.net)
    solver.restore("solver_iter_3.solverstate")
    assert_close(weights_of(solver.net), trained, 0)


def test_a_state_that_does_not_fit_changes_nothing(small):
    demitasse.Solver(write_solver(max_iter=1)).solve()
    write("short.solverstate", Path("solver_iter_1.solverstate").read_bytes()[:-5])
    solver = demitasse.Solver(write_solver(type='"Adam"'))
    before = weights_of(solver.net)
    for name, part in [
        ("solver_iter_1.solverstate", "history blobs"),
        ("solver_iter_1.caffemodel", ""),
        ("short.solverstate", ""),
    ]:
        with refused(name, part):
            solver.restore(name)
    assert solver.iter == 0
    assert_close(weights_of(solver.net), before, 0)


@pytest.mark.parametrize("form", ["BINARYPROTO", pytest.param("HDF5", marks=pytest.mark.needs("h5py"))])
@pytest.mark.parametrize("failing", [0, 1])
def test_a_full_disk_damages_no_snapshot(small, folder, monkeypatch, form, failing):
    path = write_solver(max_iter=2, snapshot_format=form)
    demitasse.Solver(path).solve()
    before, calls = {name: Path(name).read_bytes() for name in snapshots()}, []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) > failing:
            raise OSError(28, "No space left on device")

    solver = demitasse.Solver(write_solver(max_iter=2, snapshot_format=form, random_seed=2))
    monkeypatch.setattr(os, "fsync", fsync)
    with refused("No space left"):
        solver.solve()
    assert {name: Path(name).read_bytes() for name in snapshots()} == before
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize("every", [0, 5])
def test_an_unwritable_prefix_is_reported_before_training(small, every):
    seen = []
    with refused("nowhere/net_iter_*", "snapshot_prefix"):
        demitasse.Solver(write_solver(snapshot_prefix='"nowhere/net"', snapshot=every, max_iter=9)).solve(
            on_step=seen.append
        )
    assert not seen


def test_a_folder_as_prefix_takes_the_solvers_name(small):
    os.mkdir("out")
    demitasse.Solver(write_solver(snapshot_prefix='"out"')).snapshot()
    assert sorted(os.listdir("out")) == ["solver_iter_0.caffemodel", "solver_iter_0.solverstate"]


def test_a_loss_that_is_not_finite_stops_the_run_before_a_snapshot(linear):
    solver = demitasse.Solver(write_solver(snapshot=1, max_iter=9))
    with refused("the loss is nan after 1 iterations"):
        solver.solve(batches=[BATCHES[0], BATCHES[1] | {"y": np.full((4, 2), np.nan)}])
    solver.net.params[next(iter(solver.net.params))][0].data[...] = np.inf
    with refused("no longer finite"):
        solver.snapshot()
    assert snapshots() == ["solver_iter_1.caffemodel", "solver_iter_1.solverstate"]


def test_a_label_out_of_range_names_its_record_and_ends_the_run(small):
    write("net.prototxt", NET.replace("num_output: 3", "num_output: 2").replace("shuffle: true", ""))
    with refused('record "02" of layer "data"', 'layer "loss"'):
        demitasse.Solver(write_solver(max_iter=1, snapshot=1)).solve()
    assert not snapshots()


def test_fine_tuning_says_what_it_copied_skipped_and_filled(small, capsys):
    stored = {"hidden": [normal(6, 16), normal(6)], "old": [normal(2)]}
    solver = demitasse.Solver(write_solver(), weights=write("old.caffemodel", caffemodel(stored)))
    assert_close(solver.net.params["hidden"][0].data, stored["hidden"][0], 0)
    assert messages(capsys.readouterr().err) == [
        "Finetuning from old.caffemodel",
        "Copying source layer hidden",
        "Ignoring source layer old",
        'Newly filled, as no file has weights for them: "norm", "score"',
    ]
    with refused('layer "score"', "rename it"):
        demitasse.Solver("solver.prototxt", write("other.caffemodel", caffemodel({"score": stored["hidden"]})))
