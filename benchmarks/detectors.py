"""Time detectors through demitasse.dnn and through OpenCV 4's cv2.dnn, and check that they find the same boxes.

python benchmarks/detectors.py --opencv ENV/bin/python --image photo.jpg \\
    --ssd deploy.prototxt res10.caffemodel 117 1 --ultraface slim.prototxt slim.caffemodel \\
    --mtcnn det1.prototxt det2.prototxt det3.prototxt

Both run the same script, in a process each, taking turns. The time is from the input blob to the final boxes; for
MTCNN it is from the photo, with all its resizing. This interpreter needs an OpenCV too, of any version.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
if not find_spec("demitasse"):  # OpenCV's Python runs the same suppression, which needs only NumPy
    sys.modules["demitasse.apps.boxes"] = SimpleNamespace(**runpy.run_path(str(ROOT / "api/apps/boxes.py")))
sys.path.insert(0, str(ROOT / "examples" / "faces"))
from cascade import find_faces, suppress  # noqa: E402

ROUNDS, FEWEST_RUNS = 5, 2
TOLERANCE = 1e-3  # of a score, or of a coordinate in fractions of the image
MOST_MISSING = 0.02  # rounding can decide an overlap or a tie in the scores the other way
ULTRAFACE_PRIORS = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}  # each stride's sizes, in pixels

# Each detector returns a function that gives rows of left, top, right, bottom, score and label.


def ssd(dnn, image, size, prototxt, weights, mean, scale):
    net = dnn.readNetFromCaffe(prototxt, weights)
    blob = ((sampled(image, size) - float(mean)) * float(scale)).astype(np.float32, order="C")

    def detect():
        net.setInput(blob)
        rows = net.forward()[0, 0]
        return rows[rows[:, 2] > 0][:, [3, 4, 5, 6, 2, 1]]

    return detect


def ultraface(dnn, image, size, prototxt, weights):
    net = dnn.readNetFromCaffe(prototxt, weights)
    blob = ((sampled(image[:, :, ::-1], size) - 127.0) / 128).astype(np.float32, order="C")
    priors = np.array(
        [
            [(x + 0.5) * stride, (y + 0.5) * stride, side, side]
            for stride, sides in ULTRAFACE_PRIORS.items()
            for y, x in np.ndindex(-(-size[1] // stride), -(-size[0] // stride))
            for side in sides
        ]
    )
    priors = (priors / [*size, *size]).clip(0, 1)

    def detect():
        net.setInput(blob)
        offsets, scores = net.forward(["boxes", "scores"])
        (sure,) = np.nonzero(scores[0, :, 1] > 0.7)
        prior, offset = priors[sure], offsets[0, sure]
        centre, half = prior[:, :2] + offset[:, :2] * 0.1 * prior[:, 2:], np.exp(offset[:, 2:] * 0.2) * prior[:, 2:] / 2
        boxes = np.hstack([centre - half, centre + half, scores[0, sure, 1:]])
        return boxes[suppress(boxes[:, :4], boxes[:, 4], 0.3)]

    return detect


def mtcnn(dnn, image, size, *prototxts):
    nets = [dnn.readNetFromCaffe(path, str(Path(path).with_suffix(".caffemodel"))) for path in prototxts]
    pixels, (height, width, _) = np.ascontiguousarray(image[:, :, ::-1]), image.shape
    return lambda: find_faces(nets, pixels, cv2.resize)[0] / [width, height, width, height, 1]


DETECTORS = {"ssd": ssd, "ultraface": ultraface, "mtcnn": mtcnn}


def sampled(image, size):
    """A batch of one, by nearest pixels: the same numbers with any version of OpenCV."""
    columns, rows = (np.arange(wanted) * has // wanted for wanted, has in zip(size, image.shape[1::-1], strict=True))
    return image[rows][:, columns].transpose(2, 0, 1)[np.newaxis]


def serve(engine, threads, kind, image, size, files):
    """Report the detections, and then answer each number of seconds with the median time of that long a round."""
    cv2.setNumThreads(threads)
    dnn = cv2.dnn
    if engine == "demitasse":
        from demitasse import dnn
    detect = DETECTORS[kind](dnn, cv2.imread(image), size, *files)
    for _ in range(2):
        rows = detect()
    print(json.dumps(rows.tolist()), flush=True)
    for line in sys.stdin:
        times, end = [], time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end or len(times) < FEWEST_RUNS:
            detect()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


def answer(process):
    if not (line := process.stdout.readline()):
        raise SystemExit(f"{process.args[0]} failed")
    return json.loads(line)


def unmatched(ours, theirs):
    """The most boxes that one side has and the other lacks."""
    if not ours or not theirs:
        return len(ours) + len(theirs)
    same = (np.abs(np.array(ours)[:, np.newaxis] - np.array(theirs)) <= TOLERANCE).all(2)
    return max(np.count_nonzero(~same.any(axis)) for axis in (0, 1))


def compare(arguments, kind, files):
    """Print one line of the table, and return whether the detections agree."""
    import demitasse

    (shape,) = demitasse.compile(files[0]).inputs.values()
    job = [arguments.threads, kind, arguments.image, shape[:1:-1], files]
    processes, found = [], []
    try:
        for engine, python in (("demitasse", sys.executable), ("opencv", arguments.opencv)):
            command = [python, __file__, "--serve", json.dumps([engine, *job])]
            processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
            found.append(answer(processes[-1]))
        rounds = []
        for process in processes * ROUNDS:
            time.sleep(0.02)  # for the other's threads to stop spinning
            print(arguments.seconds / ROUNDS, file=process.stdin, flush=True)
            rounds.append(answer(process))
    finally:
        for process in processes:
            process.communicate()
    ours, theirs = (statistics.median(rounds[side::2]) * 1000 for side in (0, 1))
    missing, count = unmatched(*found), max(map(len, found))
    name = "mtcnn" if kind == "mtcnn" else Path(files[0]).stem
    print(f"{name:<20} {ours:>13.3f} {theirs:>10.3f} {theirs / ours:>7.2f}  {count - missing} of {count}", flush=True)
    return missing <= MOST_MISSING * count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--opencv", required=True, metavar="PYTHON", help="an interpreter that has OpenCV 4")
    add("--image", required=True, help="a photo, with a face in it for the face detectors")
    nets = {"action": "append", "default": []}
    add("--ssd", nargs=4, metavar=("NET", "WEIGHTS", "MEAN", "SCALE"), help="a net with a DetectionOutput", **nets)
    add("--ultraface", nargs=2, metavar=("NET", "WEIGHTS"), **nets)
    add("--mtcnn", nargs=3, metavar=("PNET", "RNET", "ONET"), help="prototxts, each beside its .caffemodel", **nets)
    add("--threads", type=int, default=os.cpu_count(), help="for both (default: every core)")
    add("--seconds", type=float, default=2, help="how long to time each net in each engine (default: 2)")
    arguments = parser.parse_args()
    jobs = [(kind, files) for kind in DETECTORS for files in getattr(arguments, kind)]
    if not jobs:
        parser.error("name a detector with --ssd, --ultraface or --mtcnn")
    if cv2.imread(arguments.image) is None:
        parser.error(f"cannot read the image {arguments.image}")
    print(f"{'net':<20} {'demitasse ms':>13} {'OpenCV ms':>10} {'ratio':>7}  boxes that agree")
    if [files for kind, files in jobs if not compare(arguments, kind, files)]:
        raise SystemExit("the detections differ")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*json.loads(sys.argv[2]))
    else:
        main()
