"""Exported libraries, built and run as their users would. benchmarks/exported.py does the same for full-size nets.

For a longer hunt, set RANDOM_NETS=first:last.
"""

import ctypes
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from random_nets import other_shapes, random_net

import demitasse
from demitasse import models
from demitasse.codegen.targets import CPUID, TARGETS
from demitasse.commands.main import main
from demitasse.export import to_c
from demitasse.runtime import machine
from helpers import SSD_HEADS, Model, assert_close, call, conv, inputs, layer, model, normal, outputs_of, refused, write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.needs("make", "gcc", "g++"),
]
on_x86 = pytest.mark.skipif(machine.architecture() != "x86_64", reason="needs x86-64")

SANITIZE = ["-fsanitize=address", "-O1"]
ZIG = [sys.executable, "-m", "ziglang"]
DIGITS = normal(3, 1, 28, 28)
TINY = inputs(x=(1, 3)) + layer("Scale")
SSD = (
    SSD_HEADS
    + layer("PriorBox", "loc image", "priors", "prior_box_param { min_size: 6 aspect_ratio: 2 variance: 0.1 }")
    + layer(
        "DetectionOutput",
        "loc_flat conf_flat priors",
        "boxes",
        "detection_output_param { num_classes: 3 code_type: CENTER_SIZE confidence_threshold: 1.5 keep_top_k: 40 }",
    )
)


def link_main(library, *flags, compiler=("gcc",)):
    """With the static library that came with it, which is quicker than `make`."""
    call(*compiler, library / "main.c", *library.glob("*.a"), "-o", library / "main", *flags, "-lm")
    return library / "main"


def check(files, *command, **arrays):
    expected = files.expected(arrays)
    assert_close(outputs_of(command, arrays.values(), demitasse.compile(files.prototxt).outputs), expected)


@dataclass
class Export:
    files: Model
    net: demitasse.Net
    folder: Path


def sanitized(folder, name, text, **options):
    files = model(folder, text)
    export = Export(files, files.compile(threads=2, **options), folder / "a library")
    to_c(export.net, export.folder, name=name)
    call("make", "-C", export.folder, f"CFLAGS={shlex.join(SANITIZE)}")
    return export


@pytest.fixture(scope="module")
def lenet(tmp_path_factory):
    return sanitized(tmp_path_factory.mktemp("lenet"), None, str(models.lenet(1)))


@pytest.fixture(scope="module")
def ssd(tmp_path_factory):
    return sanitized(tmp_path_factory.mktemp("ssd"), "ssd", SSD, dynamic=True)


def test_lenet_under_address_sanitizer(lenet, folder):
    for threads, batch in ((2, 1), (1, 3), (5, 3)):
        check(lenet.files, lenet.folder / "main", "-t", threads, data=DIGITS[:batch])


def test_a_detector_under_address_sanitizer(ssd, folder):
    for images in (normal(1, 3, 16, 16), normal(3, 3, 16, 16) * 3, np.zeros((2, 3, 16, 16), np.float32)):
        check(ssd.files, ssd.folder / "main", image=images)


def test_a_chain_calls_its_stages(folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", "force")
    files = model(folder, inputs(x=(2, 9, 9, 8)) + conv("x", "a", 8) + conv("a", "y", 8, "kernel_size: 3 group: 8"))
    net = files.compile(threads=2)
    assert any(kernel.calls for kernel in net.memory.kernels)
    to_c(net, "library")
    check(files, link_main(folder / "library", "-pthread"), x=normal(2, 9, 9, 8))


def test_the_code_is_the_plans(lenet):
    plan = lenet.net.plan
    paths = {0: "runner.c"} | {step.kernel: f"kernel_{step.kernel}.c" for step in plan.main.steps}
    for number, path in paths.items():
        assert (lenet.folder / "src" / path).read_text().endswith(plan.sources[number])
    assert f"LENET_ARENA_BYTES {lenet.net.memory.arena_bytes} " in (lenet.folder / "lenet.h").read_text()


def test_the_libraries_are_small_and_keep_to_themselves(lenet):
    shared = lenet.folder / "liblenet.so"
    assert shared.stat().st_size < 150_000
    assert set(re.findall(r"NEEDED.*\[(\w+)", call("readelf", "-d", shared))) <= {"libc", "libm", "libpthread"}
    symbols = re.findall(r"^\w+ \w (.*)", call("nm", "-g", "--defined-only", lenet.folder / "liblenet.a"), re.M)
    assert "lenet_run" in symbols and all(symbol.startswith("lenet_") for symbol in symbols)
    library = ctypes.CDLL(shared)
    assert library.lenet_load_weights(b"missing", ctypes.byref(ctypes.c_void_p())) == 3
    assert not hasattr(library, "lenet_runner")


def test_two_nets_in_one_cpp_program(lenet, ssd, folder):
    for number in range(2):
        DIGITS[number].tofile(f"digit{number}.raw")
        lenet.files.expected({"data": DIGITS[[number]]})["prob"].astype(np.float32).tofile(f"class{number}.raw")
    normal(2, 3, 28, 20).tofile("image.raw")
    ssd.files.expected({"image": normal(2, 3, 28, 20)})["boxes"].astype(np.float32).tofile("boxes.raw")
    libraries = [f"-I{lenet.folder}", f"-I{ssd.folder}", lenet.folder / "liblenet.a", ssd.folder / "libssd.a"]
    flags = ["-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsanitize=address", "-pthread"]
    call("g++", *flags, Path(__file__).with_name("client.cpp"), *libraries, "-Wl,--wrap=malloc,--wrap=calloc")
    call("./a.out", lenet.folder / "lenet.weights", ssd.folder / "ssd.weights")


def test_damaged_weights_are_refused(lenet, folder):
    whole = (lenet.folder / "lenet.weights").read_bytes()
    DIGITS.tofile("in.raw")
    damaged = [b"", whole[:-1], whole + b"\0", whole[:64] + whole[68:72] + whole[64:68] + whole[72:]]
    for position in (0, 16, 24, 40, 64, len(whole) // 2, len(whole) - 1):
        damaged.append(whole[:position] + bytes([whole[position] ^ 0x80]) + whole[position + 1 :])
    for contents in damaged:
        assert "damaged" in call(lenet.folder / "main", "-w", write("bad", contents), "in.raw", "out.raw", status=1)
    assert not os.path.exists("out.raw")


def test_main_refuses_bad_files_and_overwrites_no_input(lenet, folder):
    program, weights = lenet.folder / "main", lenet.folder / "lenet.weights"
    assert "3136 of float32" in call(program, write("short.raw", b"1234"), "out.raw", status=1)
    assert "No such file" in call(program, "missing.raw", "out.raw", status=1)
    assert "usage" in call(program, status=1)
    DIGITS.tofile("in.raw")
    for output in ("./in.raw", weights):
        assert "also an input" in call(program, "in.raw", output, status=1)
    assert Path("in.raw").read_bytes() == DIGITS.tobytes()


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("RANDOM_NETS", "0:2").split(":"))))
def test_random_net(seed, folder, monkeypatch):
    monkeypatch.setenv("DEMITASSE_TUNING", ("force", "auto")[seed % 2])
    text, shape = random_net(seed, folder)
    files = model(folder, text, seed)
    to_c(files.compile(threads=seed % 3 + 1, dynamic=seed % 5 == 0), "library")
    program = link_main(folder / "library", "-pthread")
    check(files, program, data=normal(*shape))
    arrays = {"data": normal(*other_shapes(seed, shape)[0])}
    try:
        files.expected(arrays)
    except demitasse.Error:
        arrays["data"].tofile("in.raw")
        call(program, "in.raw", "out.raw", status=1)
    else:
        check(files, program, "-t", 4, **arrays)


def test_a_loaded_plan_exports_with_its_state_and_keeps_it_after_a_bad_index(folder):
    text = (
        inputs(word=(1, 2), cont=(1, 2))
        + layer("Embed", "word", "x", "embed_param { input_dim: 5 num_output: 3 }")
        + layer("RNN", "x cont", "y", "recurrent_param { num_output: 3 }")
    )
    net = model(folder, text).compile()
    good, bad, cont = np.float32([[[1, 4]], [[1, 5]], [[1, 1]]])
    net(good, cont)
    net.save("net.plan")
    to_c(demitasse.load("net.plan"), "library", name="words")
    library, weights, context = ctypes.CDLL("library/libwords.so"), ctypes.c_void_p(), ctypes.c_void_p()
    assert library.words_load_weights(b"library/words.weights", ctypes.byref(weights)) == 0
    assert library.words_create(weights, None, ctypes.byref(context)) == 0
    library.words_status_text.restype, y = ctypes.c_char_p, np.empty((1, 2, 3), np.float32)

    def run(word):
        arrays = [(ctypes.c_void_p * 2)(*(array.ctypes.data for array in each)) for each in ([word, cont], [y])]
        return library.words_status_text(library.words_run(context, *arrays))

    for _ in range(2):
        assert b"out of range" in run(bad)
        assert run(good) == b"no error"
        assert_close(y, net(good, cont)["y"], 0)


def test_the_command_builds_in_pixels_and_needs_no_threads(folder):
    files = model(folder, inputs(x=(1, 3, 5, 7)) + conv("x", "y", 4, "kernel_size: 3 pad: 1"))
    words = "export net.prototxt -w net.caffemodel --format c --threads 1 --pixels x --mean 1,2,3 --scale 1/255"
    assert main([*words.split(), "--reverse-channels"]) == 0
    assert "pthread" not in call("nm", "net/libnet.a")
    images = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)
    floats = (images[..., ::-1] - [1, 2, 3]).transpose(0, 3, 1, 2) / 255
    assert_close(outputs_of([link_main(folder / "net")], [images], ["y"]), files.expected({"x": floats}))


def test_names_stay_text(folder):
    name = r"*/ #error \"??/\n%s é $(shell false) \\"
    files = model(folder, f'name: "{name}"\n' + TINY.replace('"y"', f'"{name}y"'.replace("*/ ", "*/")))
    assert to_c(files.compile(), "library") == "error_s_shell_false"
    call("make", "-C", "library", "main", "libraries")
    check(files, "library/main", x=normal(2, 3))


@pytest.mark.needs("cmake")
def test_cmake(folder):
    files = model(folder, TINY)
    to_c(files.compile(threads=2), "tiny", name="tiny")
    project = "project(mine C)\nadd_subdirectory(tiny)\nadd_executable(mine tiny/main.c)\n"
    write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.13)\n{project}target_link_libraries(mine tiny::tiny)")
    call("cmake", "-B", "build")
    call("cmake", "--build", "build")
    check(files, "build/mine", "-w", "tiny/tiny.weights", x=normal(2, 3))


def test_exporting_again_loses_nothing(folder):
    to_c(model(folder, TINY).compile(), "library")
    program, notes = link_main(folder / "library", "-pthread"), write(folder / "library/notes.c", "mine")
    retrained = model(folder, TINY, seed=1)
    to_c(retrained.compile(), "library")
    check(retrained, program, x=normal(1, 3))
    with refused("another net's library", "net.h"):
        to_c(retrained.compile(), "library", name="other")
    edited = write(folder / "library/main.c", "mine too")
    with refused("main.c", "edited"):
        to_c(retrained.compile(), "library")
    assert (notes.read_text(), edited.read_text()) == ("mine", "mine too")


def test_refusals(folder):
    files = model(folder, TINY)
    for net, name, part in (
        (demitasse.compile(files.prototxt), None, "--weights"),
        (files.compile(), "my net", "C identifier"),
        (files.compile(target="sm_90"), None, "runs on the CPU"),
        (files.compile(target="x86-64,x86-64-v3"), None, "one target"),
    ):
        with refused(part):
            to_c(net, "library", name=name)
    assert not os.path.exists("library")
    with refused("net.prototxt: cannot write it"):
        to_c(files.compile(), "net.prototxt")


def test_the_library_can_test_for_every_feature():
    assert {feature for target in TARGETS.values() for feature in target.features} <= CPUID.keys()


@on_x86
@pytest.mark.needs("qemu-x86_64")
def test_an_older_processor_gets_an_error_code(folder):
    files = model(folder, TINY)
    to_c(files.compile(target="x86-64-v3"), "library")
    program = link_main(folder / "library", "-pthread")
    check(files, "qemu-x86_64", "-cpu", "max", program, x=normal(1, 3))
    assert "lacks instructions" in call("qemu-x86_64", "-cpu", "Nehalem", program, "in0.raw", "out.raw", status=1)


@pytest.mark.needs("qemu-aarch64")
def test_lenet_on_aarch64(lenet, folder):
    to_c(lenet.files.compile(target="aarch64-linux", threads=2), "library")
    call("make", "-C", "library", f"ZIG={shlex.join(ZIG)}")
    check(lenet.files, "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "library/main", data=DIGITS)


@pytest.mark.parametrize(
    ("target", "start"), [("aarch64-macos", b"\xcf\xfa\xed\xfe\x0c"), ("x86-64-v3-windows", b"\x64\x86")]
)
def test_sources_compile_for_other_systems(target, start, folder, monkeypatch):
    """Linking would have zig build the system's C library first, which takes a minute."""
    monkeypatch.setattr("demitasse.export.c.build_binaries", lambda *_: {})
    net = model(folder, TINY).compile(target=target, threads=2)
    to_c(net, "library")
    objects = [f"build/{path.stem}.o" for path in Path("library/src").glob("*.c")]
    call("make", "-C", "library", f"ZIG={shlex.join(ZIG)}", *objects)
    assert all(Path("library", path).read_bytes().startswith(start) for path in objects)
