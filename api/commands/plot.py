"""draw the loss, test and learning rate curves of a training log

examples:
  demitasse train -solver solver.prototxt 2> train.log
  demitasse plot train.log -o curves.svg
  demitasse plot train.log --csv > curves.csv

Caffe's own logs work too. Drawing needs matplotlib, which the `plot` extra installs.
"""

import argparse
import csv
import io
import sys
from pathlib import Path

from demitasse.commands.curves import Curves, read_curves
from demitasse.support.errors import Error, quoted
from demitasse.support.files import refuse_overwriting, replacing

_MOST_IN_LEGEND = 12


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", metavar="LOG", help="what training wrote to stderr")
    add("--output", "-o", metavar="FILE", help="a .png, .svg, .pdf or .csv (default: LOG.png, in this folder)")
    add("--csv", action="store_true", help="write a table with a row for each iteration, by default to stdout")


def _table(curves: Curves) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["iteration", *curves])
    for iteration in sorted(set().union(*curves.values())):
        writer.writerow([iteration, *(points.get(iteration) for points in curves.values())])
    return text.getvalue()


def _panel(name: str) -> str:
    # GoogLeNet calls an accuracy "loss3/top-1", so only the last part of a name tells.
    return "learning rate" if name == "lr" else "loss" if "loss" in name.rpartition("/")[2].lower() else "other outputs"


def _picture(curves: Curves, title: str, extension: str) -> bytes:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("drawing needs matplotlib: install demitasse[plot], or ask for a table with --csv") from None
    if curves.get("train loss", {}).items() <= curves.get("loss", {}).items():  # it would be drawn twice
        curves = {name: points for name, points in curves.items() if name != "train loss"}
    panels = [panel for panel in ("loss", "other outputs", "learning rate") if panel in map(_panel, curves)]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(9, 1 + 2.5 * len(panels)), layout="constrained")
        if extension not in (known := figure.canvas.get_supported_filetypes()):
            raise Error(f"cannot draw a {quoted(extension)} file; end its name with one of {', '.join(known)}")
        figure.suptitle(title)
        for panel, (axes,) in zip(panels, figure.subplots(len(panels), sharex=True, squeeze=False), strict=True):
            for name, points in curves.items():
                if _panel(name) == panel:
                    marker = "o" if name.startswith("test") or len(points) == 1 else ""
                    axes.plot(list(points), list(points.values()), label=name, marker=marker, markersize=3)
            axes.set_ylabel(panel)
            axes.grid(alpha=0.3)
            axes.legend(handles=axes.lines[:_MOST_IN_LEGEND], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        figure.axes[-1].set_xlabel("iteration")
        image = io.BytesIO()
        figure.savefig(image, format=extension)
    return image.getvalue()


def execute(arguments: argparse.Namespace) -> None:
    curves, name = read_curves(arguments.log), Path(arguments.log).name
    if arguments.csv and not arguments.output:
        sys.stdout.write(_table(curves))
        return
    path = arguments.output or f"{name}.png"
    refuse_overwriting(path, arguments.log)
    extension = "csv" if arguments.csv else Path(path).suffix[1:].lower()
    content = _table(curves).encode() if extension == "csv" else _picture(curves, name, extension)
    with replacing(path) as file:
        file.write(content)
    print(f"{path}: {len(curves)} curves, to iteration {max(map(max, curves.values()))}")
