"""Checking a solver file, and finding the nets that it names."""

import os
from pathlib import Path

from demitasse.compiler.definition import NetDefinition, define
from demitasse.compiler.solvers import SOLVER_TYPES
from demitasse.protos.schema import Message, enum_name
from demitasse.protos.text import NetFile, net_file, read_net
from demitasse.runtime.rates import POLICIES
from demitasse.support.errors import Error, listed, quoted, suggestion


def check_settings(p: Message, path: str) -> None:
    choices = {"type": list(SOLVER_TYPES), "lr_policy": list(POLICIES), "regularization_type": ["L2", "L1"]}
    for field, known in choices.items():
        if (given := getattr(p, field)) not in known:
            raise Error(
                f"{path}: unknown {field} {quoted(given)}{suggestion(given, known) or '; choose from ' + listed(known)}"
            )
    needed = {"step": "stepsize", "sigmoid": "stepsize", "poly": "max_iter"}.get(p.lr_policy)
    for field in ["iter_size", "average_loss", *filter(None, [needed]), *["test_interval"] * bool(p.test_iter)]:
        if getattr(p, field) < 1:
            raise Error(f"{path}: {field} is {getattr(p, field)} but must be at least 1")
    if p.momentum and not SOLVER_TYPES[p.type].takes_momentum:
        raise Error(f"{path}: {p.type} takes no momentum; remove it")
    for field in {"RMSProp": ["rms_decay"], "Adam": ["momentum", "momentum2"]}.get(p.type, []):
        if not 0 <= getattr(p, field) < 1:
            raise Error(f"{path}: {field} is {getattr(p, field):g} but must be at least 0 and under 1")


def _defined(file: NetFile, phase: str, state: Message) -> NetDefinition:
    """The solver's state goes over the net's own, which goes over the default phase."""
    for source in (file.net.state, state):
        phase = enum_name(source, "phase") if source.HasField("phase") else phase
    return define(file, phase, state.stage, state.level if state.HasField("level") else None)


def solver_nets(p: Message, path: str) -> tuple[NetDefinition, list[NetDefinition]]:
    """The training net and the test nets."""
    named = [field for field in ("net", "net_param", "train_net", "train_net_param") if p.HasField(field)]
    if len(named) != 1:
        raise Error(
            f"{path}: it needs exactly one of net, net_param, train_net and train_net_param, but has {len(named)}"
        )
    train = net_file(getattr(p, named[0]), path) if named[0].endswith("_param") else read_net(getattr(p, named[0]))
    tests = [*(net_file(message, path) for message in p.test_net_param), *map(read_net, p.test_net)]
    if not named[0].startswith("train"):
        tests += [train] * (len(p.test_iter) - len(tests))
    if len(tests) != len(p.test_iter) or len(p.test_state) not in (0, len(tests)):
        counts = f"{len(tests)} test nets, {len(p.test_iter)} test_iter and {len(p.test_state)} test_state"
        raise Error(f"{path}: each test net needs a test_iter, and a test_state if any has one, but there are {counts}")
    states = p.test_state or [type(p.train_state)()] * len(tests)
    return _defined(train, "TRAIN", p.train_state), [_defined(f, "TEST", s) for f, s in zip(tests, states, strict=True)]


def snapshot_prefix(p: Message, path: str) -> str:
    """By default the solver's own path; a folder takes the solver's name."""
    if not p.snapshot_prefix:
        return os.path.splitext(path)[0]
    return (
        os.path.join(p.snapshot_prefix, Path(path).stem) if os.path.isdir(p.snapshot_prefix) else str(p.snapshot_prefix)
    )
