"""Hunt for miscompiles: random nets against the float64 evaluator, and against real Caffe. See docs/reliability.md."""

import argparse
import faulthandler
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from google.protobuf import text_format

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from poison import poisoned_allocations, poisoned_steps  # noqa: E402
from trials import Inconclusive, Settings, Trial  # noqa: E402

from demitasse.codegen.cache import Cache  # noqa: E402
from demitasse.codegen.targets import TARGETS  # noqa: E402
from demitasse.export import to_c  # noqa: E402
from demitasse.protos.text import read_net  # noqa: E402
from demitasse.runtime import machine  # noqa: E402
from demitasse.runtime.log import log  # noqa: E402
from demitasse.runtime.session import Session  # noqa: E402
from helpers import call, outputs_of  # noqa: E402


class Caffe:
    """A process of real Caffe's. What it refuses is noted, and compared with the evaluator alone."""

    def __init__(self, python):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= {"GLOG_minloglevel": "2", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [python, ROOT / "scripts" / "caffe_oracle.py"]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1, env=environment)
        self.refusal = None

    def __call__(self, file, files, arrays):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / file.name).write_text(file.read_text().replace(str(files.prototxt), "net.prototxt"))
            (folder / "net.prototxt").write_text(out_of_place(files.prototxt))
            shutil.copy(files.caffemodel, folder)
            np.savez(folder / "data.npz", **arrays)
            print(folder, file=self.process.stdin)
            if int(self.process.stdout.readline()):
                self.refusal = (folder / "caffe.log").read_text()[:300] or "it crashed"
                return None
            with np.load(folder / "answer.npz") as answer:
                return dict(answer)


def out_of_place(prototxt):
    """The same net with no layer in place, where Caffe's gradients can be wrong."""
    net, names = read_net(prototxt).net, {}
    for position, layer in reversed(list(enumerate(net.layer))):
        overwritten = set(layer.top) & set(layer.bottom)
        layer.top[:] = [names.get(top, top) for top in layer.top]
        names |= {top: f"{top}_before{position}" for top in overwritten}
        layer.bottom[:] = [names.get(bottom, bottom) for bottom in layer.bottom]
    return text_format.MessageToString(net)


def emulated(plans, net):
    """An ARM net as a function: its exported library, under QEMU."""
    to_c(net, "library")
    plans.append(net.plan)
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu"]
    call(*zig, "library/main.c", *Path("library").glob("*.a"), "-o", "library/main", "-lm")
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "library/main"]
    return lambda **arrays: outputs_of(command, arrays.values(), net.outputs)


def algorithms_in(plan):
    """Without their tiles and window sizes."""
    steps = (*plan.main.steps, *plan.prepare.steps)
    names = {re.sub(r" (F\(.*\)|\d+x\d+)", "", step.algorithm) for step in steps}
    return names | ({"planar direct"} if "planar" in plan.ir else set())


def runs_here(name):
    return TARGETS[name].machine == machine.architecture() and machine.features() >= set(TARGETS[name].features)


def try_net(record, parts, settings, caffe):
    """Add to the record what was compared, and how it came out."""
    seed, plans, start = record["seed"], [], Session.__init__

    def noting(session, plan, *arguments, **named):
        plans.append(plan)
        start(session, plan, *arguments, **named)

    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.object(Session, "__init__", noting):
        trial = Trial(seed, settings, Path(folder), caffe if settings.stock else None)
        runner = None if runs_here(settings.target) else partial(emulated, plans)
        checks = {"forward": partial(trial.forward, runner), "step": trial.step}
        for part in parts:
            try:
                with poisoned_allocations(), poisoned_steps(seed % 7 > 1):  # not all: it changes how threads meet
                    record[part] = "nothing to learn" if checks[part]() is False else "agrees"
            except Inconclusive:
                record[part] = "inconclusive"
            except Exception:
                record[part] = "FAULT"
                print(f"seed {seed}, {part}, {settings}\n{trial.case.train}{traceback.format_exc()}", file=sys.stderr)
            if trial.caffe and record[part] == "agrees":
                record[f"{part} with Caffe"] = "refused" if caffe.refusal else "agrees"
            if trial.caffe and caffe.refusal:
                print(f"seed {seed}, {part}: Caffe refused: {caffe.refusal}", file=sys.stderr)
                caffe.refusal = None
    algorithms = {name for plan in plans for name in algorithms_in(plan)}.union(record.get("algorithms", ()))
    return record | asdict(settings) | {"layers": sorted(trial.layer_types), "algorithms": sorted(algorithms)}


def summarize(records):
    agreed = [record for record in records if record["forward"] == "agrees"]
    parts = ("forward", "step", "forward with Caffe", "step with Caffe")
    tables = {part: [record[part] for record in records if part in record] for part in parts}
    tables |= {field: [record[field] for record in agreed] for field in ("target", "threads", "tuning")}
    tables |= {field: [name for record in agreed for name in record[field]] for field in ("algorithms", "layers")}
    for title in filter(tables.get, tables):
        print(f"{title}:", ", ".join(f"{entry} {count}" for entry, count in Counter(tables[title]).most_common()))
    faults = [record["seed"] for record in records if "FAULT" in record.values()]
    print("faults:", *faults or ["none"])
    return bool(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="FIRST:END, or FIRST:END:STEP")
    parser.add_argument("--caffe", metavar="PYTHON", help="real Caffe's interpreter, which checks every third seed")
    parser.add_argument("--targets", nargs="+", default=[*filter(runs_here, TARGETS)], help="aarch64 is emulated")
    parser.add_argument("--step-every", type=int, default=1, metavar="N", help="take a solver's step on one net in N")
    parser.add_argument(
        "--log", type=lambda name: Path(name).resolve(), help="add a line for each net, and skip what it already has"
    )
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no net after this long")
    options = parser.parse_args()

    faulthandler.enable()
    os.environ.setdefault("DEMITASSE_CACHE", str(ROOT / "build" / "campaign"))
    log.setLevel("ERROR")
    Cache.trim = lambda _: None  # the compiler takes most of the time, so no kernel is dropped
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    records = {record["seed"]: record for record in map(json.loads, lines)}
    seeds, deadline = range(*map(int, options.seeds.split(":"))), time.monotonic() + options.seconds
    caffe = options.caffe and Caffe(options.caffe)
    for seed in seeds:
        record = records.get(seed, {"seed": seed})
        settings = Settings.of(seed, options.targets)
        trains = seed % options.step_every == 0 and runs_here(settings.target)
        parts = [part for part in ["forward", "step"][: 1 + trains] if part not in record]
        if parts and time.monotonic() < deadline:
            records[seed] = try_net(record, parts, settings, caffe)
            if options.log:
                with options.log.open("a") as file:
                    print(json.dumps(records[seed]), file=file)
    return summarize([records[seed] for seed in seeds if seed in records])


if __name__ == "__main__":
    sys.exit(main())
