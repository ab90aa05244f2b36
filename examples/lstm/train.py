"""Teach an LSTM to add seven-digit numbers, from NumPy batches. It writes no files."""

import os
from itertools import count
from pathlib import Path

import numpy as np

import demitasse

STEPS, SEQUENCES = 8, 64
PLACES = 10 ** np.arange(STEPS)
generator = np.random.default_rng(0)


def random_pairs() -> np.ndarray:
    return generator.integers(PLACES[-1], size=(SEQUENCES, 2))


def batch(pairs: np.ndarray) -> dict[str, np.ndarray]:
    """Time is the first axis, as Caffe's recurrent layers have it."""
    continues = np.ones((STEPS, SEQUENCES))
    continues[0] = 0
    return {
        "digits": pairs // PLACES[:, None, None] % 10,
        "continues": continues,
        "label": pairs.sum(axis=1) // PLACES[:, None] % 10,
    }


os.chdir(Path(__file__).resolve().parent)  # the solver names its net from here
solver = demitasse.Solver("solver.prototxt")
solver.solve(batches=(batch(random_pairs()) for _ in count()))

pairs = random_pairs()
sums = PLACES @ solver.net.forward(blobs=["score"], **batch(pairs))["score"].argmax(axis=2)
for (first, second), said in zip(pairs[:5], sums, strict=False):
    print(f"{first:7} + {second:7} = {said:8}")
print(f"Right: {np.sum(sums == pairs.sum(axis=1))} of {SEQUENCES} new sums")
