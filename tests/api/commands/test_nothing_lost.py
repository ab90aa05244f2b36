"""No fault, and no slip in naming an output, costs a file."""

import os
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from demitasse.commands.main import main
from demitasse.runtime.data.databases import DatabaseWriter
from helpers import ROOT, write

pytestmark = [pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"), pytest.mark.needs("h5py")]
WEIGHTS = "w0_iter_1.caffemodel"


@pytest.fixture
def writes(folder):
    script = runpy.run_path(str(ROOT / "scripts/check_writes.py"))
    script["write_inputs"]()
    return script


@pytest.mark.parametrize("job", ["snapshot", "plan", "lmdb", "hdf5-features"])
def test_a_fault_at_any_write(writes, job):
    count, problems = writes["check"](job, 2 if job == "hdf5-features" else 1)
    assert count >= 8
    assert problems == []


def test_no_command_replaces_an_input_or_a_database(writes, capsys):
    np.save("mean.npy", [1.0, 2, 3])
    write("f.npy.txt", "\n".join(map(str, range(40))))
    write("own.prototxt", Path("output.prototxt").read_text().replace("y.h5", WEIGHTS))
    os.symlink("deploy.prototxt", "link")
    model = f"--model deploy.prototxt --weights {WEIGHTS} --mean mean.npy"
    before = writes["files"]()
    for line, cause in [
        ("compile deploy.prototxt --pixels data --mean mean.npy -o mean.npy", "also an input"),
        ("compile deploy.prototxt -o link", "also an input"),
        ("compile train.prototxt -o db/data.mdb", "part of a database"),
        ("compile deploy.prototxt -o db", "not a regular file"),
        (f"run bare.plan --weights {WEIGHTS} -i x.npy -o x.npy", "also an input"),
        (f"run bare.plan --weights {WEIGHTS} -i x.npy -o bare.plan", "also an input"),
        ("inspect w0.prototxt --html train.prototxt", "also an input"),
        ("inspect w0.prototxt --html w0.prototxt", "also an input"),
        (f"features 0.png {model} --blobs y --labels f.npy.txt -o f.npy", "also an input"),
        (f"features 0.png {model} --blobs y -o mean.npy", "also an input"),
        (f"features 0.png {model} --blobs y -o db", "already exists"),
        (f"test -model own.prototxt -weights {WEIGHTS}", "also an input"),
        (f"train -solver w0.prototxt -weights {WEIGHTS}", "a snapshot would replace this input"),
        (f"extract_features {WEIGHTS} train.prototxt y db 1 lmdb", "already exists"),
        ("convert_imageset ./ list.txt db/", "already exists"),
        ("upgrade_net_proto_text deploy.prototxt db/data.mdb", "part of a database"),
        ("upgrade_net_proto_text deploy.prototxt link", "also an input"),
        ("models get bvlc_alexnet --no-weights -o db", "already exists"),
    ]:
        assert main(line.split()) == 1, line
        assert cause in capsys.readouterr().err, line
        assert writes["files"]() == before, line
    assert main(["train", "-solver", "w0.prototxt", "-snapshot", "w0_iter_1.solverstate"]) == 0  # nothing is left to do
    assert writes["files"]() == before


def test_a_terminated_command_leaves_nothing(writes, monkeypatch):
    before = sorted(os.listdir())
    monkeypatch.setattr(DatabaseWriter, "put", lambda *record: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(["convert_imageset", "./", "list.txt", "new"])
    assert sorted(os.listdir()) == before


def test_names_in_a_net_never_choose_where_files_go(writes, folder):
    name = "../x */ #include </script>"
    text = Path("deploy.prototxt").read_text().replace('top: "y"', f'top: "{name}"')
    os.makedirs("outer/inner")
    write("outer/inner/net.prototxt", f'name: "{name}"\n{text}')
    for file in (WEIGHTS, "x.npy"):
        shutil.copy(file, "outer/inner")
    os.chdir("outer/inner")
    for line in ("compile net.prototxt", "run net.plan -i x.npy -o out.npz", "export net.prototxt --format c"):
        assert main([*line.split(), "--weights", WEIGHTS]) == 0
    assert os.listdir("..") == ["inner"]
    assert set(os.listdir()) == {WEIGHTS, "x.npy", "net.prototxt", "net.plan", "out.npz", "net"}
    assert Path("net/x_include_script.h").exists()
    assert np.load("out.npz").files == [name]
