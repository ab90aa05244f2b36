"""Logistic regression on float vectors in LevelDB. The data are drawn from known weights, which training finds."""

import argparse
import os
from pathlib import Path

import numpy as np

import demitasse
from demitasse.protos.datum import encode_datum
from demitasse.runtime.data.databases import new_database

HERE = Path(__file__).resolve().parent
WEIGHTS, BIAS = np.array([2, -1, 0.5, 0, -3, 1.5]), 0.75


def make_database(path: str, count: int, seed: int) -> None:
    generator = np.random.default_rng(seed)
    vectors = generator.standard_normal((count, len(WEIGHTS)), np.float32)
    labels = generator.random(count) < 1 / (1 + np.exp(-(vectors @ WEIGHTS + BIAS)))
    with new_database(path, "leveldb") as database:
        for index, (vector, label) in enumerate(zip(vectors, labels, strict=True)):
            database.put(f"{index:08}", encode_datum(vector, int(label)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=HERE.parents[1] / "build/examples/logistic", help="for output")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for path, count, seed in (("train_leveldb", 20_000, 0), ("test_leveldb", 2_000, 1)):
        if not os.path.exists(path):
            make_database(path, count, seed)
    for source in HERE.glob("*.prototxt"):  # the paths in them are relative to the working directory
        if not os.path.exists(source.name):
            Path(source.name).write_bytes(source.read_bytes())

    solver = demitasse.Solver("solver.prototxt")
    solver.solve()
    learned = np.concatenate([blob.data.ravel() for blob in solver.net.params["logit"]])
    print("True:   ", *(f"{value:6.2f}" for value in (*WEIGHTS, BIAS)))
    print("Learned:", *(f"{value:6.2f}" for value in learned))


if __name__ == "__main__":
    main()
