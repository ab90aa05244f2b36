"""The curves in a training log of Caffe's format."""

import io
import re
from collections import Counter, defaultdict

from demitasse.support.errors import Error
from demitasse.support.files import StrPath, reading

type Curves = dict[str, dict[int, float]]  # by name, then by iteration

_NUMBER = r"[-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?)"
_PROGRESS = re.compile(rf"\bIteration (\d+)(?: \(.*\))?, (?:(loss|lr) = ({_NUMBER})|Testing net(?: \(#(\d+)\))?)")
_OUTPUT = re.compile(rf"\b(Train|Test) net output #\d+: (.*?) = ({_NUMBER})")


def read_curves(path: StrPath) -> Curves:
    """Named "loss", "lr", "train OUTPUT" and "test OUTPUT" ("test#1 OUTPUT" for a second test net).

    Where a resumed run repeats an iteration, its value replaces the earlier one.
    """
    curves: Curves = defaultdict(dict)
    iteration, test_net = None, 0
    elements: Counter[str] = Counter()  # an output with several values has a line for each
    with reading(path) as file, io.TextIOWrapper(file, "utf-8", "replace") as lines:
        for line in lines:
            if (found := _OUTPUT.search(line)) and iteration is not None:
                net = f"test#{test_net}" if found[1] == "Test" and test_net else found[1].lower()
                name = f"{net} {found[2]}"
                curves[f"{name}[{elements[name]}]" if elements[name] else name][iteration] = float(found[3])
                elements[name] += 1
            elif found := _PROGRESS.search(line):
                iteration, test_net = int(found[1]), int(found[4] or 0)
                elements.clear()
                if found[2]:
                    curves[found[2]][iteration] = float(found[3])
    if not curves:
        raise Error(
            f"{path}: it has no line like `Iteration 100, loss = 0.5`; training logs to stderr, so use `2> LOG`"
        )
    return {name: dict(sorted(points.items())) for name, points in curves.items()}
