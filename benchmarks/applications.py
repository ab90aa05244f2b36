"""Time the applications' commands from start to end, beside the same work in Transformers on PyTorch.

python benchmarks/applications.py --transformers ENV/bin/python

The pictures are scikit-image's cat, enlarged and saved as JPEG. Each command runs once to fill the caches.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

SETS = {"1 photo": (1, (4032, 3024)), "32 photos": (32, (4032, 3024)), "256 small": (256, (500, 375))}


def with_transformers(folder):
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    paths = sorted(Path(folder).iterdir())
    for start in range(0, len(paths), 8):
        inputs = processor([Image.open(path) for path in paths[start : start + 8]], return_tensors="pt")
        with torch.inference_mode():
            print(model(**inputs).logits.softmax(1).topk(5))


def seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--transformers", metavar="PYTHON", help="an interpreter that has it, and scikit-image")
    parser.add_argument("--peer-of", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer_of:
        return with_transformers(arguments.peer_of)
    with tempfile.TemporaryDirectory() as top:
        ours = [sys.executable, "-m", "demitasse"]
        commands = {"classify": [*ours, "classify"], "features": [*ours, "features", "-o", f"{top}/features.npy"]}
        if arguments.transformers:
            commands["Transformers"] = [arguments.transformers, __file__, "--peer-of"]
        print(f"{'seconds':12}", *(f"{name:>12}" for name in commands))
        for index, (name, (count, size)) in enumerate(SETS.items()):
            (folder := Path(top, name)).mkdir()
            Image.fromarray(data.chelsea()).resize(size).save(first := folder / "0.jpg", quality=92)
            for copy in range(1, count):
                (folder / f"{copy}.jpg").hardlink_to(first)
            for command in commands.values() if index == 0 else ():
                seconds(*command, folder)
            print(f"{name:12}", *(f"{seconds(*command, folder):12.1f}" for command in commands.values()), flush=True)


if __name__ == "__main__":
    main()
