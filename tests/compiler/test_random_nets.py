"""Compiled random nets against the float64 evaluator. For a longer hunt, set RANDOM_NETS=first:last."""

import os

import pytest
from random_nets import other_shapes, random_net

import demitasse
from helpers import assert_close, memory_faults, model, normal, refused, use_target

SEEDS = range(*map(int, os.environ.get("RANDOM_NETS", "0:14").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_net(seed, folder, monkeypatch):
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
