"""Train LeNet, or the compact net whose weights are shipped, on Fashion-MNIST."""

import argparse
import gzip
import hashlib
import os
import shutil
import sys
from pathlib import Path
from urllib.request import urlopen

import demitasse
from demitasse.commands.main import main as command

HERE = Path(__file__).resolve().parent
DEBIAN = Path("/usr/share/datasets/fashion-mnist")  # apt install dataset-fashion-mnist
OFFICIAL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
SHA256 = {  # of the unzipped contents, since Debian zips them anew
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}


def download(name: str, path: Path) -> None:
    print(f"Downloading {OFFICIAL}{name}")
    try:
        with urlopen(OFFICIAL + name, timeout=60) as response:
            zipped = response.read()
        if hashlib.sha256(gzip.decompress(zipped)).hexdigest() != SHA256[name]:
            sys.exit(f"{name} has the wrong checksum")
    except (OSError, EOFError) as error:
        sys.exit(f"cannot download {name}: {error}; install dataset-fashion-mnist, or name a folder with --data")
    path.write_bytes(zipped)


def make_databases(data: Path | None, folder: Path) -> None:
    for part, database in (("train", folder / "train_lmdb"), ("t10k", folder / "test_lmdb")):
        if database.exists():
            continue
        files = [(data or folder) / f"{part}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1")]
        for path in files:
            if not data and not path.exists():
                download(path.name, path)
        if status := command(["import_dataset", "mnist", *map(str, files), str(database)]):
            sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("net", nargs="?", choices=["lenet", "compact"], default="lenet")
    add("--folder", type=Path, default=HERE.parents[1] / "build/examples/fashion", help="for databases and snapshots")
    add("--data", type=Path, default=DEBIAN if DEBIAN.is_dir() else None, help="a folder with the four .gz files")
    add("--iterations", type=int, help="instead of the solver's max_iter")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    make_databases(arguments.data, arguments.folder)
    # As in Caffe, the paths inside a prototxt are relative to the working directory. Copies that you edit are kept.
    os.chdir(arguments.folder)
    for name in (f"{arguments.net}.prototxt", f"{arguments.net}_solver.prototxt"):
        if not os.path.exists(name):
            shutil.copy(HERE / name, name)

    solver = demitasse.Solver(f"{arguments.net}_solver.prototxt")
    if arguments.iterations:
        solver.param.max_iter = solver.param.test_interval = arguments.iterations
    solver.solve()
    print(f"Test accuracy: {solver.test_scores[0]['accuracy']:.4f}")
    print(f"Weights: {os.path.abspath(f'{arguments.net}_iter_{solver.iter}.caffemodel')}")


if __name__ == "__main__":
    main()
