"""write a net's blobs for pictures or a database to .npy, HDF5 or a database

examples:
  demitasse features photos/ -o features.npy
  demitasse features photos/ --blobs res4f,pool5,prob -o features.h5
  demitasse features val_lmdb --blobs pool5,prob -o pool5_lmdb -o prob_lmdb
  mpiexec -n 4 demitasse features photos/ -o features.npy

An HDF5 file takes all blobs; otherwise give one output for each. Beside NAME.npy, NAME.npy.txt names its rows.
Under an MPI launcher the ranks share out the inputs, and the first writes what one process would.
"""

import argparse

from demitasse.commands.databases import add_backend_option
from demitasse.commands.image_options import add_model_options, chosen_model, reporting
from demitasse.commands.shared import comma_list
from demitasse.support.files import refuse_overwriting


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 0/4")
    return int(index), int(count)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="pictures, folders of them, or databases")
    add("--output", "-o", action="append", required=True, metavar="PATH", help="NAME.npy, NAME.h5 or a new database")
    add("--blobs", type=comma_list, metavar="BLOB,...", help="default: the one that classes are scored from")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="take inputs I, I+N, I+2N..., counting from 0")
    add_backend_option(parser)
    add_model_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.apps.feature_files import write_features
    from demitasse.apps.features import extract
    from demitasse.runtime.launch import current_team

    team = current_team()
    with team.failing_together(), reporting() as report:
        model = chosen_model(arguments)
        for path in arguments.output:
            refuse_overwriting(path, model.weights, *arguments.inputs)
        options = {name: getattr(arguments, name) for name in ("shard", "device", "threads")}
        batches = extract(model, arguments.inputs, arguments.blobs, team=team, report=report, **options)
        if team.leads:
            count = write_features(batches, arguments.output, arguments.backend)
            print(f"Wrote {count:,} {'row' if count == 1 else 'rows'} to {', '.join(arguments.output)}")
        else:
            for _ in batches:
                pass
