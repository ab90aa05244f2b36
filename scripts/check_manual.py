#!/usr/bin/env python
"""Run the commands and snippets in the manual, and follow its links.

    .venv/bin/python scripts/check_manual.py [PAGE.md ...]

It needs the `dev` extra, make, a C compiler, curl and Octave, and downloads two ResNets. Each page runs in a folder of
its own, which is also its home, on the files and arrays of stand_ins.py: first its commands, then its Python as one
script, then its other blocks. A command whose comment has "needs" or "takes minutes" is listed and skipped.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
MARKED = re.compile(r"#.*\b(needs|takes minutes)\b")
INSTALL = re.compile(r"pip install '\.\[(\w+)\]'")
OWN_SCRIPT = re.compile(r"(?<!\S)(scripts|benchmarks)/\S+")  # these install, test or measure, so they need only exist
SMALLER = {"demitasse finetune": " --model small --iterations 3 --batch 4"}  # than minutes of training
SERVER = "http://127.0.0.1:5000/"
READERS = {
    "c": ["cc", "-fsyntax-only", "-Wall", "-Werror", "-Ilibrary", "-xc"],
    "matlab": ["octave-cli", "--quiet"],
}


class Failure(Exception):
    pass


def parsed(page: Path) -> list:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def broken_links(page: Path) -> Iterator[str]:
    for token in (child for block in parsed(page) for child in block.children or ()):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


def anchors(page: Path) -> set[str]:
    tokens = parsed(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def commands(language: str, text: str) -> list[str]:
    lines = text.replace("\\\n", "").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line.strip()] if language == "sh" else []


class Reader:
    """Someone who follows one page."""

    def __init__(self, folder: Path, leaving: ExitStack) -> None:
        self.folder, self.leaving, self.address, self.count, self.skipped = folder, leaving, None, 0, []

    def start(self, words: list[str]) -> subprocess.Popen:
        self.count += 1
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = os.environ | {"HOME": str(self.folder)}
        process = subprocess.Popen(words, cwd=self.folder, env=environment, text=True, start_new_session=True, **pipes)
        self.leaving.callback(self.end, process)
        return process

    @staticmethod
    def end(process: subprocess.Popen) -> None:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def run(self, *words: str) -> None:
        process = self.start(list(words))
        output = process.communicate(timeout=300)[0]
        if process.returncode:
            raise Failure(f"status {process.returncode} from {words[-1]}\n{output[-3000:]}")

    def serve(self, command: str) -> None:
        """On a free port, which later commands get in place of the page's."""
        said = ""
        for line in self.start(["bash", "-c", f"{command} --port 0"]).stdout:
            if found := re.search(r"Serving on (\S+)", said := said + line):
                self.address = found[1]
                return
        raise Failure(f"{command}\n{said}")

    def enter(self, line: str) -> None:
        command = line.partition(" #")[0].strip()
        if script := OWN_SCRIPT.search(command):
            if not (ROOT / script[0]).exists():
                raise Failure(f"there is no {script[0]}")
        elif install := INSTALL.match(command):
            if install[1] not in EXTRAS:
                raise Failure(f"there is no extra {install[1]}")
        elif MARKED.search(line):
            self.skipped.append(" ".join(line.split()))
        elif "demitasse serve" in command:
            self.serve(command)
        elif SERVER in command:
            if not self.address:
                raise Failure(f"no server was started for {command}")
            self.run("bash", "-ec", command.replace(SERVER, self.address))
        else:
            self.run("bash", "-ec", command + "".join(more for start, more in SMALLER.items() if start in command))

    def follow(self, page: Path) -> None:
        blocks = [(token.info, token.map[0] + 1, token.content) for token in parsed(page) if token.type == "fence"]
        script = "from stand_ins import all_batches, generator, held_out, image, images, labels, rgb_images\n"
        for language, line, text in blocks:
            for command in commands(language, text):
                self.enter(command)
            if language == "python":  # on the lines that it has in the page
                script += "\n" * (line - script.count("\n")) + text
        for language, line, text in blocks:
            snippet = self.folder / f"line_{line}.{language}"
            snippet.write_text(text)
            if language in READERS:
                self.run(*READERS[language], snippet.name)
            elif language == "toml":
                tomllib.loads(text)
            elif language == "prototxt":  # after the Python, which may define its layers
                script += f"from demitasse.protos.text import read_net; read_net({snippet.name!r})\n"
        if script.count("\n") > 1:
            (self.folder / "snippets.py").write_text(script)
            self.run(sys.executable, "snippets.py")


def check(page: Path, stand_ins: Path) -> bool:
    started, faults = time.monotonic(), [f"a broken link: {link}" for link in broken_links(page)]
    with ExitStack() as leaving:
        folder = Path(leaving.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(stand_ins, folder, symlinks=True, dirs_exist_ok=True)
        reader = Reader(folder, leaving)
        try:
            reader.follow(page)
        except (Failure, OSError, subprocess.TimeoutExpired, tomllib.TOMLDecodeError) as failure:
            faults.append(str(failure))
    summary = f"{'FAIL' if faults else 'ok  '} {page.name}: ran {reader.count} in {time.monotonic() - started:.0f} s"
    print("\n     ".join([summary, *(f"skipped: {line}" for line in reader.skipped), *faults]), flush=True)
    return not faults


def main(names: list[str]) -> int:
    pages = [Path(name).resolve() for name in names] or [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # for zig and Hugging Face
        os.environ.setdefault("DEMITASSE_CACHE", os.path.join(scratch, "cache"))
        (folder := Path(scratch, "stand_ins")).mkdir()
        (folder / ".venv").symlink_to(sys.prefix)
        (folder / "examples").symlink_to(ROOT / "examples")
        subprocess.run([sys.executable, shutil.copy(ROOT / "scripts/stand_ins.py", folder)], cwd=folder, check=True)
        with ThreadPoolExecutor(2) as pool:
            return int(not all(list(pool.map(lambda page: check(page, folder), pages))))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
