"""Compiled random nets against the float64 evaluator. For a longer hunt, run scripts/campaign.py."""

import re

import pytest
from random_cases import random_case
from random_nets import other_shapes, random_net
from trials import Settings, Trial

import demitasse
from demitasse.compiler.layers import LAYER_TYPES
from demitasse.runtime.cpu_executor import CpuExecutor
from helpers import assert_close, memory_faults, model, normal, refused, use_target


@pytest.mark.parametrize("seed", range(5))
def test_a_net_at_other_sizes_and_from_its_saved_plan(seed, folder, monkeypatch):
    # Cycles of coprime lengths, so that every combination turns up.
    tuning = ("force", "auto", "force", "auto", "off")[seed % 5]
    threads = (1, 2, 3, 7)[seed % 4]
    target = ("native", "x86-64", "x86-64-v3", "wide", "native", "x86-64", "x86-64-v3")[seed % 7]
    monkeypatch.setenv("DEMITASSE_TUNING", tuning)
    text, shape = random_net(seed, folder)
    print(tuning, threads, target, text, sep="\n")
    files, dynamic = model(folder, text, seed), seed % 3 == 0
    net = files.compile(threads=threads, target=use_target(target, monkeypatch), dynamic=dynamic)
    files.check(net, data=normal(*shape))
    assert memory_faults(net.memory.as_dict()) == []

    for other in other_shapes(seed, shape)[: None if dynamic else 1]:
        arrays = {"data": normal(*other)}
        try:
            expected = files.expected(arrays)
        except demitasse.Error:
            with refused():
                net(**arrays)
        else:
            assert_close(net(**arrays), expected)

    net.save("net.plan")
    files.check(demitasse.load("net.plan", threads=threads % 3 + 1), data=normal(*shape, seed=1))


@pytest.mark.parametrize("seed", range(6))
def test_a_net_of_any_layers_forward_and_through_a_step(seed, folder, monkeypatch):
    target = use_target(("native", "x86-64-v3", "x86-64")[seed % 3], monkeypatch)
    trial = Trial(seed, Settings.of(seed, [target]), folder)
    trial.forward()
    trial.step()


def test_every_compiled_layer_type_is_drawn(folder):
    missing = {name for name, kind in LAYER_TYPES.items() if not kind.on_host}
    for seed in range(1000):
        if not (missing := missing - set(re.findall(r'type: "(\w+)"', random_case(seed, folder).deploy))):
            break
    assert not missing


def test_an_error_of_one_part_in_a_thousand_does_not_pass(folder, monkeypatch):
    trial, run = Trial(0, Settings.of(0, ["native"]), folder), CpuExecutor.run
    monkeypatch.setattr(CpuExecutor, "run", lambda *given: {name: y * 1.001 for name, y in run(*given).items()})
    with pytest.raises(AssertionError, match="from the evaluator"):
        trial.forward()
