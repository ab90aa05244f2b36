import os

import pytest

from demitasse.codegen.targets import best_target
from demitasse.runtime import machine


@pytest.mark.parametrize(("setting", "threads"), [("3", 3), ("5,2", 5), ("100000", 256), ("0", None), ("many", None)])
def test_omp_num_threads_is_the_default(monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert machine.thread_count(None) == (threads or machine.usable_cores())
    assert machine.thread_count(7) == 7


def test_affinity_limits_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {5}, raising=False)
    assert machine.usable_cores() == 1


@pytest.mark.parametrize(
    ("architecture", "features", "name"),
    [
        ("x86_64", "avx2 fma avx512f avx512vl avx512dq", "x86-64-v4"),
        ("x86_64", "avx2 fma avx512f", "x86-64-v3"),
        ("x86_64", "avx2", "x86-64"),
        ("aarch64", "", "aarch64"),
        ("riscv64", "", "baseline"),
    ],
)
def test_the_best_target_needs_nothing_that_is_missing(architecture, features, name):
    assert best_target(architecture, frozenset(features.split())).name == name
