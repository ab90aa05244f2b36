import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import demitasse
from demitasse.codegen import toolchain
from demitasse.codegen.cache import Cache
from helpers import ROOT, inputs, layer, refused, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and a shell")
RUN = "import demitasse; print(demitasse.compile('net.prototxt')([1, -2])['y'])"


@pytest.fixture(autouse=True)
def cache(folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_CACHE", str(folder / "cache"))
    write("net.prototxt", inputs(x=(2,)) + layer("AbsVal"))
    return Cache()


@pytest.fixture
def use_compiler(folder, monkeypatch):
    def use(script):
        write(folder / "cc", f"#!/bin/sh\n{script}\n").chmod(0o755)
        monkeypatch.setenv("CC", str(folder / "cc"))

    return use


def test_entries_are_private_even_in_an_open_folder(cache):
    cache.folder.mkdir(0o777)
    before = os.umask(0)
    cache.put("key", b"code")
    os.umask(before)
    (entry,) = cache.folder.iterdir()
    assert (entry.stat().st_mode & 0o777, cache.get("key")) == (0o600, b"code")
    entry.chmod(0o660)
    assert cache.get("key") is None


def test_an_entry_counts_only_whole_and_under_its_own_name(cache):
    cache.put("a", b"code")
    whole = cache._path("a").read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            write(cache._path("a"), damaged)
            assert cache.get("a") is None
    write(cache._path("a"), whole).rename(cache._path("b"))
    assert cache.get("b") is None


def test_its_bytes_are_bounded_and_what_is_in_use_stays(cache, monkeypatch):
    monkeypatch.setattr("demitasse.codegen.cache._MOST_BYTES", 3000)
    for key in "abc":
        cache.put(key, bytes(1000))
    for path in cache.folder.iterdir():
        os.utime(path, (0, 0))
    cache.get("a")
    cache.trim()
    assert os.listdir(cache.folder) == [cache._path("a").name]


def test_a_fault_at_any_write_leaves_the_old_entry_or_the_new(cache):
    faults = runpy.run_path(str(ROOT / "scripts/check_writes.py"))["faults"]
    statuses = set()
    for fault, status in faults(lambda: cache.put("key", bytes(99)) or 0, [0, 50], lambda: cache.put("key", b"old")):
        assert cache.get("key") in (b"old", bytes(99)), fault
        statuses.add(status)
    assert statuses == {0, -signal.SIGKILL, -signal.SIGXFSZ}


def test_eight_processes_fill_one_cache(cache):
    processes = [subprocess.Popen([sys.executable, "-c", RUN], stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == ["[1. 2.]\n"] * 8
    built = []
    demitasse.compile("net.prototxt", progress=lambda *counts: built.append(counts))([1, 2])
    assert not built
    assert {path.suffix for path in cache.folder.iterdir()} == {".entry"}


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$"])
def test_a_compiler_that_dies_halfway_leaves_the_plan_and_no_entry(cache, use_compiler, ending):
    use_compiler(f'while [ "$1" != -o ]; do shift; done; echo half > "$2"; {ending}')
    with refused("the C compiler failed"):
        demitasse.compile("net.prototxt").save(write("net.plan", "old"))
    assert Path("net.plan").read_text() == "old"
    assert not cache.folder.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_compiler_that_never_would(folder, use_compiler, number):
    os.mkfifo("alive")
    use_compiler(f"sleep 60 > '{folder}/alive'")
    with subprocess.Popen([sys.executable, "-m", "demitasse", "compile", "net.prototxt"]) as process:
        with open("alive") as alive:
            started = time.monotonic()
            process.send_signal(number)
            alive.read()  # ends once no child of a compiler has it open
        assert process.wait(30) == 128 + number
    assert time.monotonic() - started < 50  # they did not end by themselves


def test_a_home_that_cannot_be_written(folder, monkeypatch):
    for name in ("DEMITASSE_CACHE", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(write(folder / "home", "a file, which stops even root")))
    write(folder / "zig", '#!/bin/sh\necho built > "$ZIG_GLOBAL_CACHE_DIR/a" && cp "$ZIG_GLOBAL_CACHE_DIR/a" .').chmod(
        0o755
    )
    assert toolchain.run_tool([str(folder / "zig")], {}, "a") == b"built\n"
    assert demitasse.compile("net.prototxt")([1, -2])["y"].tolist() == [1, 2]
