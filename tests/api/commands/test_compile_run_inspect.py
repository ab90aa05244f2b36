import json
import subprocess
import sys

import numpy as np
import pytest

import demitasse
from demitasse.commands.main import main
from helpers import ROOT, SMALL_NET, assert_close, inputs, layer, memory_faults, model, normal, python, write

X = normal(3, 3, 8, 8)


@pytest.fixture
def command(capsys):
    def run(*words):
        status, (out, err) = main(words), capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def files(folder, command):
    files = model(folder, SMALL_NET)
    np.save("x.npy", X)
    assert command("compile", "net.prototxt", "--weights", "net.caffemodel").startswith("net.plan: ")
    return files


@pytest.mark.parametrize("given", ["data=x.npy", "x.npy"])
def test_compile_then_run(files, command, given):
    assert command("run", "net.plan", "--input", given, "-o", "mes résultats.npz").startswith('"prob" 3x5x3x3: [')
    with np.load("mes résultats.npz") as results:
        assert_close(dict(results), files.expected({"data": X}))


def test_caffes_flag_spellings(files, command):
    usual = command("inspect", "net.prototxt", "--json", "--threads", "3")
    assert command("-threads=3", "inspect", "-json=true", "net.prototxt", "--nodynamic") == usual


def test_inspect(files, command):
    report = json.loads(command("inspect", "net.prototxt", "--json", "--shape", "data=4,3,20,20"))
    assert report["outputs"] == {"prob": [4, 5, 9, 9]}
    assert memory_faults(report) == []
    assert command("inspect", "net.plan") == command("inspect", "net.prototxt")
    assert all(word in command("inspect", "net.plan") for word in ("conv, relu", "lower bound", "Caffe"))
    assert 'input("data") : nx3x8x8' in command("inspect", "net.plan", "--ir")
    assert "void kernel(" in command("inspect", "net.plan", "--source")


def test_inspect_loads_no_machine_code_and_runs_no_compiler(files):
    script = """
import _cffi_backend, subprocess, sys
_cffi_backend.load_library = subprocess.run = None
from demitasse.commands.main import main
sys.exit(main(["inspect", "net.plan"]) or main(["inspect", "net.prototxt"]))
"""
    done = python("-c", script)
    assert (done.returncode, done.stderr, done.stdout.count("lower bound")) == (0, "", 2)


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("compile missing.prototxt", "missing.prototxt: cannot read it"),
        ("compile net.caffemodel", "expected a prototxt"),
        ("compile net.prototxt --weights net.prototxt", "not in Caffe's binary format"),
        ("compile net.prototxt -o net.prototxt", "also an input"),
        ("compile net.prototxt -o no/net.plan", "cannot write it"),
        ("compile net.prototxt --shape 1,3,8,8", "data=1,3,224,224"),
        ("compile net.prototxt --colour", "--help"),
        ("run net.plan", 'input "data" was not given'),
        ("run net.plan --input date=x.npy", 'did you mean "data"?'),
        ("run net.plan --input x.npy --input x.npy", "given twice"),
        ("run net.plan --input net.prototxt", "not a whole .npy file"),
        ("run net.plan --input x.npy -o x.npy", "also an input"),
        ("run net.plan --input x.npy -o net.plan", "also an input"),
        ("run net.prototxt", "not a plan"),
        ("inspect net.plan --dynamic", "already compiled"),
        ("compyle", "compile"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(files, folder, capsys, words, part):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(words.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("demitasse: ") and part in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_process_exits_with_status_1_and_no_traceback(folder):
    write("net.prototxt", SMALL_NET.replace('"ReLU"', '"Relu"'))
    done = python("-m", "demitasse", "compile", "net.prototxt")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        'demitasse: net.prototxt:3: layer "relu" (Relu): unknown layer type "Relu"; did you mean "ReLU"?\n'
    )


@pytest.mark.parametrize("name", ["compile", "run", "inspect"])
def test_help_has_examples(capsys, name):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"  demitasse {name} " in capsys.readouterr().out


@pytest.mark.parametrize("name", ["*/ MARK /*", "a\n#error MARK\\", "{{MARK}}{0}%s", '"MARK"\x1b[2J', "é=MARK", "self"])
def test_names_stay_text(folder, command, name):
    spelt = "".join(f"\\{byte:03o}" for byte in name.encode())
    text = f'name: "{spelt}"' + inputs(NAME=(1, 2)) + layer("AbsVal", "NAME", "file", name="NAME")
    write("net.prototxt", text.replace("NAME", spelt))
    np.save("x.npy", [[1, -2]])
    command("compile", "net.prototxt")
    command("run", "net.plan", "--input", f"{name}=x.npy", "-o", "out.npz")
    with np.load("out.npz") as results:
        assert results["file"].tolist() == [[1, 2]]
    assert "MARK" not in "".join(demitasse.load("net.plan").plan.sources)
    assert json.loads(command("inspect", "net.plan", "--json"))["kernels"][0]["layers"] == [name]
    for line in command("inspect", "net.plan", "--source").splitlines():
        assert "MARK" not in line or (line.startswith("//") and not line.endswith("\\"))
    for flags in ([], ["--ir"]):
        assert command("inspect", "net.plan", *flags).replace("\n", "").isprintable()


def test_the_memory_checker_script(files, command):
    script = [sys.executable, ROOT / "scripts" / "check_memory.py"]
    assert subprocess.run([*script, "net.plan"], capture_output=True).stdout.startswith(b"ok   net.plan: arena")
    report = json.loads(command("inspect", "net.plan", "--json"))
    report["arena_bytes"] *= 2
    done = subprocess.run([*script, "-"], input=json.dumps(report), capture_output=True, text=True)
    assert done.returncode == 1 and "more than 1.05 times the lower bound" in done.stdout
