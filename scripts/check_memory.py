#!/usr/bin/env python3
"""Check memory plans by brute force: live buffers never overlap, and the arena is within 5% of the lower bound.

    scripts/check_memory.py deploy.prototxt net.plan -- --shape data=8,3,224,224
    demitasse inspect net.plan --json | scripts/check_memory.py -

It reads only what `demitasse inspect --json` prints, and shares no code with the planner. Options after `--` go to
`inspect`.
"""

import itertools
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

MOST_EXCESS = 1.05
ALIGNMENT = 64


def faults(report: dict[str, Any], most_excess: float = math.inf) -> list[str]:
    """Everything that is wrong with a plan."""
    found, peak = [], 0
    buffers, arena, steps = report["buffers"], report["arena_bytes"], len(report["kernels"])
    for buffer in buffers:
        if buffer["offset"] % ALIGNMENT or not 0 <= buffer["offset"] <= arena - buffer["size"]:
            found.append(f"{buffer} is misaligned or outside the arena")
        if buffer["size"] < 4 * math.prod(buffer["shape"]):
            found.append(f"{buffer} is too small for its shape")
        if not 0 <= buffer["first"] <= buffer["last"] < steps:
            found.append(f"{buffer} does not live within the {steps} steps")
    for step in range(steps):
        live = [buffer for buffer in buffers if buffer["first"] <= step <= buffer["last"]]
        peak = max(peak, sum(buffer["size"] for buffer in live))
        for a, b in itertools.combinations(live, 2):
            if max(a["offset"], b["offset"]) < min(a["offset"] + a["size"], b["offset"] + b["size"]):
                found.append(f"{a} and {b} overlap at step {step}")
    if peak != report["lower_bound_bytes"]:
        found.append(f"the lower bound is {peak}, not {report['lower_bound_bytes']}")
    if arena > most_excess * peak:
        found.append(f"the arena is {arena} bytes, more than {most_excess} times the lower bound of {peak}")
    return found


def _report(path: str, options: list[str]) -> Any:
    if path == "-" or path.endswith(".json"):
        return json.loads(sys.stdin.read() if path == "-" else Path(path).read_bytes())
    done = subprocess.run([sys.executable, "-m", "demitasse", "inspect", path, "--json", *options], capture_output=True)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip())
    return json.loads(done.stdout)


def main(words: list[str]) -> int:
    paths = list(itertools.takewhile("--".__ne__, words))
    if not paths or {"-h", "--help"} & set(paths):
        print(__doc__)
        return 0 if paths else 1
    failed = False
    for path in paths:
        try:
            report = _report(path, words[len(paths) + 1 :])
        except (OSError, ValueError) as error:
            found, summary = [str(error)], "no plan"
        else:
            found = faults(report, MOST_EXCESS)
            summary = f"arena {report['arena_bytes']:,}, lower bound {report['lower_bound_bytes']:,}"
        print(f"{'FAIL' if found else 'ok  '} {path}: {summary}", *found, sep="\n     ", flush=True)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
