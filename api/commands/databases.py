"""What the commands that read or write databases share."""

import argparse

BACKENDS = ("lmdb", "leveldb")


def add_backend_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", type=str.lower, choices=BACKENDS, default="lmdb", help="default: lmdb")
