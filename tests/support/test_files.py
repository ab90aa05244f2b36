import errno
import os

import pytest

from demitasse.support.files import read_bytes, refuse_overwriting, replacing
from helpers import refused, write


def test_the_old_file_stays_whole_until_the_new_one_is(folder):
    path = write(folder / "file", "old")
    path.chmod(0o640)
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir()) == (b"new", 0o640, ["file"])


def test_an_interrupted_write_leaves_nothing(folder):
    path = write(folder / "file", "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), os.listdir()) == (b"old", ["file"])


@pytest.mark.parametrize("call", ["chmod", "fsync", "replace"])
def test_a_failing_system_call_loses_nothing(folder, monkeypatch, call):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write(folder / "file", "old")
    with monkeypatch.context() as patch, refused("file: cannot write it: No space left"):
        patch.setattr(os, call, fail)
        with replacing(path) as file:
            file.write(b"new")
    assert (path.read_bytes(), os.listdir()) == (b"old", ["file"])


def test_a_link_is_written_through(folder):
    (folder / "link").symlink_to(write(folder / "file", "old"))
    with replacing("link") as file:
        file.write(b"new")
    assert (folder / "link").is_symlink()
    assert read_bytes("file") == b"new"


@pytest.mark.parametrize(
    ("path", "cause"), [(".", "not a regular file"), ("new/", "a folder"), ("missing/file", "No such file")]
)
def test_unwritable_paths(folder, path, cause):
    with refused(path, cause), replacing(path):
        pass


def test_unreadable_path(folder):
    with refused("missing: cannot read it: No such file"):
        read_bytes("missing")


def test_an_input_is_recognised_under_any_name(folder):
    os.link(write("input", "data"), "alias")
    refuse_overwriting("new", "input", None)
    with refused("alias: this is also an input"):
        refuse_overwriting("alias", None, "missing", "./input")
