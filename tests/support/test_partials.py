import os
import subprocess
import sys

import pytest

from demitasse.support.files import new_folder, write_text
from helpers import python, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs flock")

WRITER = """
from demitasse.support.files import new_folder, replacing
with replacing("file"), new_folder("database") as folder:
    (folder / "table").touch()
    print(flush=True)
    input()
"""
LATER = "from demitasse.support.files import write_text; write_text('later', '')"


def age(seconds):
    for name in os.listdir():
        os.utime(name, (0, os.lstat(name).st_mtime - seconds), follow_symlinks=False)


@pytest.mark.parametrize("killed", [False, True])
def test_a_later_write_clears_what_a_killed_process_left_and_spares_a_live_ones(folder, killed):
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        if killed:
            writer.kill()
            writer.wait()
        assert len(os.listdir()) == 2
        age(60 if killed else 10**7)
        python("-c", LATER)
        if not killed:
            writer.communicate(b"\n")
    assert sorted(os.listdir()) == (["later"] if killed else ["database", "file", "later"])


def test_another_machines_are_spared_for_a_day_and_the_users_files_for_ever(folder):
    (folder / "mine").mkdir()
    write("mine/notes", "")
    os.symlink("mine", ".partial-1111111111111111")
    for name in (".partial-notes", ".partial-0000000000000000"):
        write(name, "")
    age(10**6)
    write(".partial-2222222222222222", "")
    age(3600)
    kept = set(os.listdir()) - {".partial-0000000000000000"}
    with new_folder("new"):
        write_text("file", "")
    assert (set(os.listdir()), os.listdir("mine")) == ({*kept, "new", "file"}, ["notes"])
