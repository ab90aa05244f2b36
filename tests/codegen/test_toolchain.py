import os
import shutil
import sys
from pathlib import Path

import pytest

import demitasse
from demitasse.codegen.cache import Cache, user_caches
from demitasse.codegen.toolchain import HOST_SYSTEM, c_toolchain
from demitasse.runtime import machine
from demitasse.runtime.plan_file import read_plan
from helpers import conv, inputs, layer, model, normal, refused, write

NET = inputs(x=(1, 5, 3, 3)) + conv("x", "a", 19) + layer("LRN", "a")
on_x86 = pytest.mark.skipif(machine.architecture() != "x86_64", reason="needs x86-64")


@pytest.fixture
def own_cache(folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_CACHE", str(folder / "cache"))
    return folder / "cache"


@pytest.fixture
def hide_compilers(monkeypatch):
    def hide():
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", "")

    return hide


def absolute_value(**options):
    net = demitasse.compile(write("net.prototxt", inputs(x=(2,)) + layer("AbsVal")), **options)
    return net([1, -2])["y"].tolist()


def test_ziglang_serves_where_there_is_no_compiler(folder, hide_compilers):
    hide_compilers()
    files = model(folder, NET)
    files.check(files.compile(), x=normal(2, 5, 3, 3))


def test_ziglangs_own_cache_keeps_nothing_of_a_net(own_cache, hide_compilers):
    hide_compilers()
    mark = f"demitasse_{os.urandom(8).hex()}"
    toolchain = c_toolchain(machine.architecture(), (), HOST_SYSTEM, machine.architecture())
    started = os.stat(write("started", "")).st_mtime
    assert mark.encode() in toolchain.build(f"int {mark}(void) {{ return 1; }}")
    kept = Path(os.environ.get("ZIG_GLOBAL_CACHE_DIR") or user_caches() / "zig").glob("o/*/*")
    new = [path for path in kept if path.is_file() and path.stat().st_mtime >= started]
    assert not [path for path in new if mark.encode() in path.read_bytes()]


def test_no_compiler_at_all(folder, hide_compilers, monkeypatch):
    hide_compilers()
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with refused("no C compiler was found", "pip install ziglang"):
        absolute_value()


@pytest.mark.parametrize(("compiler", "part"), [("no-such-cc", "was not found"), ("false", "the C compiler failed")])
def test_a_broken_compiler_leaves_no_trace(own_cache, monkeypatch, compiler, part):
    monkeypatch.setenv("CC", compiler)
    with refused(compiler, part):
        absolute_value()
    assert not own_cache.exists()


@on_x86
@pytest.mark.parametrize("compiler", ["gcc", "ziglang"])
def test_avx512_builds_anywhere_and_runs_only_where_it_can(folder, hide_compilers, monkeypatch, compiler):
    if compiler == "ziglang":
        hide_compilers()
    elif shutil.which("gcc"):
        monkeypatch.setenv("CC", "gcc")
    else:
        pytest.skip("needs gcc")
    files, x = model(folder, NET), normal(1, 5, 3, 3)
    if "avx512dq" in machine.features():
        files.check(files.compile(target="x86-64-v4"), x=x)
    lacking = frozenset(feature for feature in machine.features() if not feature.startswith("avx512"))
    monkeypatch.setattr(machine, "features", lambda: lacking)
    net = files.compile(target="x86-64-v4")
    net.save("net.plan")
    assert read_plan("net.plan").prepared
    for attempt in (lambda: net(x), lambda: demitasse.load("net.plan")):
        with refused("cannot run target x86-64-v4", "lacks", "AVX512F"):
            attempt()


def test_cached_kernels_are_not_built_again_unless_damaged(own_cache):
    def kernels_built():
        progress = []
        assert absolute_value(progress=lambda done, total: progress.append(done)) == [1, 2]
        return len(progress)

    assert kernels_built() > 1
    assert kernels_built() == 0
    entry = next(own_cache.iterdir())
    entry.write_bytes(entry.read_bytes()[:-40])
    assert kernels_built() == 1


def test_an_unusable_cache_only_costs_time(own_cache):
    write(own_cache, "a file, not a folder")
    assert absolute_value() == [1, 2]


def test_trimming_drops_the_oldest_entries_and_no_other_file(own_cache, monkeypatch):
    monkeypatch.setattr("demitasse.codegen.cache._MOST_ENTRIES", 4)
    cache = Cache()
    for key in "abc":
        cache.put(key, b"old")
    write(own_cache / "notes.txt", "mine")
    for path in own_cache.iterdir():
        os.utime(path, (0, 0))
    for key in "de":
        cache.put(key, b"new")
    cache.trim()
    assert [cache.get(key) for key in "abcde"] == [None, None, None, b"new", b"new"]
    assert (own_cache / "notes.txt").exists()
