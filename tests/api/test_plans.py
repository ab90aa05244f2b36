"""Saving and loading."""

import json
import os
import struct
import sys
import zlib

import numpy as np
import pytest

import demitasse
from demitasse.runtime import machine, plan_file
from helpers import (
    ROOT,
    SMALL_NET,
    assert_close,
    fully_connected,
    inputs,
    layer,
    memory_faults,
    model,
    normal,
    python,
    refused,
    write,
)

X = normal(2, 3, 8, 8)


@pytest.fixture
def files(folder):
    files = model(folder, SMALL_NET)
    files.compile().save("net.plan")
    return files


def test_a_plan_takes_any_batch_and_names_the_flag_for_other_sizes(files):
    net = demitasse.load("net.plan")
    assert net.memory == files.compile().memory
    files.check(net, data=normal(7, 3, 8, 8))
    with refused("net.plan", "2x3x9x8", "?x3x8x8", "--dynamic"):
        net(data=normal(2, 3, 9, 8))
    with refused("2x4x8x8", "?x3x8x8"):
        net(data=normal(2, 4, 8, 8))


def test_a_dynamic_plan_takes_any_size_that_the_net_does(files):
    files.compile(dynamic=True).save("net.plan")
    net = demitasse.load("net.plan", threads=3)
    assert memory_faults(net.memory.as_dict()) == []
    for shape in [(1, 3, 30, 17), (3, 3, 3, 4), (2, 3, 8, 8)]:
        files.check(net, data=normal(*shape))
    with refused('net.prototxt:2: layer "conv"', "spans 3", "only 2"):
        net(data=normal(1, 3, 2, 8))


def test_a_plan_needs_no_compiler_and_imports_none(files, folder):
    script = """
import sys, numpy as np, demitasse
print(demitasse.load("net.plan")(np.ones((1, 3, 8, 8)))["prob"].sum().round(3))
heavy = {"jinja2", "networkx", "google.protobuf", "h5py", "rich", "demitasse.compiler", "demitasse.codegen"}
print(heavy & set(sys.modules))
"""
    done = python("-c", script, env=os.environ | {"PATH": "", "DEMITASSE_CACHE": str(folder / "empty")})
    assert done.stdout == "9.0\nset()\n", done.stderr


def test_weights_at_load(files, folder):
    demitasse.compile(files.prototxt).save("bare.plan")
    with refused("bare.plan", "without weights", "--weights"):
        demitasse.load("bare.plan")
    other = model(folder, SMALL_NET, seed=1)
    for plan in ("bare.plan", "net.plan"):
        other.check(demitasse.load(plan, other.caffemodel), data=X)


def test_a_loaded_plan_can_be_saved_over_its_own_file(files):
    net = demitasse.load("net.plan")
    net.save("net.plan")
    files.check(net, data=X)
    files.check(demitasse.load("net.plan"), data=X)


def test_saving_never_replaces_the_sources(files):
    for path in (files.prototxt, files.caffemodel):
        with refused("also an input"):
            files.compile().save(path)


def test_the_same_net_gives_the_same_plan_in_any_process(files, folder):
    words = ["compile", files.prototxt, "--weights", files.caffemodel, "-o", "again.plan"]
    python("-m", "demitasse", *words, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert (folder / "again.plan").read_bytes() == (folder / "net.plan").read_bytes()


def test_state_is_saved(folder):
    recurrent = layer("RNN", "x cont", "y", "recurrent_param { num_output: 3 }")
    net = model(folder, inputs(x=(1, 2, 3), cont=(1, 2)) + recurrent).compile()
    arrays = {"x": normal(1, 2, 3), "cont": [[1, 1]]}
    first = net(**arrays)
    net.save("net.plan")
    second = net(**arrays)
    assert abs(second["y"] - first["y"]).max() > 0.01
    assert_close(demitasse.load("net.plan")(**arrays), second, 0)


def test_a_plan_of_many_layers_is_the_same_from_the_cache(folder):
    text = inputs(b0=(1, 8)) + "".join(fully_connected(f"b{i}", f"b{i + 1}", 8) for i in range(25))
    for seed in range(2):
        files = model(folder, text, seed)
        files.check(files.compile(), b0=normal(1, 8))
    files = model(folder, text + layer("Power", "b25", "b25", "power_param { scale: 2 }", "last"))
    files.check(files.compile(), b0=normal(1, 8))


def test_damage_anywhere_is_refused(files, folder):
    whole = (folder / "net.plan").read_bytes()
    for position in [*range(64), *range(64, len(whole), 997), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[position] ^= 0x10
        for contents in (bytes(damaged), whole[:position]):
            with refused("bad.plan: "):
                demitasse.load(write("bad.plan", contents))


def test_other_files_and_versions(files, folder):
    whole = (folder / "net.plan").read_bytes()
    with refused("plan format 200", "upgrade"):
        demitasse.load(write("new.plan", whole[:8] + bytes([200]) + whole[9:]))
    with refused("not a plan", "demitasse compile"):
        demitasse.load(files.prototxt)
    with refused("missing.plan: cannot read it"):
        demitasse.load("missing.plan")


def test_another_architecture_is_refused(files, monkeypatch):
    monkeypatch.setattr(machine, "architecture", lambda: "riscv64")
    with refused("net.plan: cannot run target", "this is riscv64"):
        demitasse.load("net.plan")


def from_a_later_release(monkeypatch, files, record, **fields):
    """Saves a plan whose records of this kind have more fields."""
    encode = plan_file._encode_header

    def with_more(header):
        text, code = encode(header)
        more = json.dumps({"is": record} | fields)[1:-1]
        return zlib.compress(zlib.decompress(text).replace(f'"is":"{record}"'.encode(), more.encode())), code

    with monkeypatch.context() as patches:
        patches.setattr(plan_file, "_encode_header", with_more)
        files.compile().save("later.plan")
    return "later.plan"


def test_later_fields_are_skipped_only_if_they_are_marked(files, monkeypatch):
    files.check(demitasse.load(from_a_later_release(monkeypatch, files, "Step", **{"cost?": [1, {"a": 2}]})), data=X)
    with refused("later.plan", "Step.repeats", "upgrade"):
        demitasse.load(from_a_later_release(monkeypatch, files, "Step", repeats=2))
    with refused("calling convention 99", "upgrade"):
        demitasse.load(from_a_later_release(monkeypatch, files, "Plan", convention=99))


@pytest.mark.skipif((machine.architecture(), sys.platform) != ("x86_64", "linux"), reason="needs x86-64 Linux")
def test_a_stored_plan_of_format_1_still_runs():
    """The file is one InnerProduct with these weights, for target x86-64. Once released, it must never be remade."""
    net, x = demitasse.load(ROOT / "tests/api/format1.stored-plan"), normal(4, 3)
    assert_close(net(x), {"y": x @ np.transpose([[1, 2, 3], [4, 5, 6]]) + [7, 8]})


@pytest.mark.skipif(not machine.features() >= {"avx2", "fma"}, reason="needs AVX2")
def test_a_plan_of_several_levels_takes_the_best_that_runs(folder, monkeypatch):
    files = model(folder, inputs(x=(1, 20)) + fully_connected("x", "y", 30))
    files.compile(target="x86-64,x86-64-v3").save("net.plan")
    assert demitasse.load("net.plan").memory.target == "x86-64-v3"
    files.check(demitasse.load("net.plan"), x=normal(2, 20))
    demitasse.load("net.plan").save("again.plan")
    monkeypatch.setattr(machine, "features", frozenset)
    assert demitasse.load("again.plan").memory.target == "x86-64"
    files.check(demitasse.load("again.plan"), x=normal(2, 20))
    for target in ("x86-64,aarch64", "x86-64-v3-windows,x86-64-linux"):
        with refused("only levels of x86-64, all for one system"):
            files.compile(target=target)


@pytest.mark.skipif(machine.architecture() == "aarch64", reason="needs another architecture")
def test_bfloat16_weights_are_prepared_for_another_machine(folder):
    files = model(folder, inputs(x=(1, 64)) + fully_connected("x", "y", 64, "bias_term: false"))
    files.compile(target="aarch64-macos", precision="bf16").save("net.plan")
    (prepared,), (weights,) = plan_file.read_plan("net.plan").prepared.values(), files.weights["y"]
    halves = (prepared.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_allclose(np.sort(halves, None), np.sort(weights, None), rtol=2**-8)


def test_a_plan_for_another_machine(folder):
    model(folder, inputs(x=(1, 3)) + layer("Scale")).compile(target="aarch64-linux").save("net.plan")
    stored = plan_file.read_plan("net.plan")
    assert stored.prepared
    assert {struct.unpack_from("<4s14xH", code) for code in stored.plan.libraries} == {(b"\x7fELF", 183)}
    with refused("net.plan", "it is for aarch64 linux"):
        demitasse.load("net.plan")
