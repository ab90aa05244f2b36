"""score a net's weights on its test data, as `caffe test` does

examples:
  demitasse test -model train_test.prototxt -weights net_iter_10000.caffemodel -iterations 100
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from demitasse.commands.caffe_flags import add_model_flags, load_all_weights, open_model

if TYPE_CHECKING:
    from demitasse.runtime.solver_loop import Scores


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, metavar="FILE", help="a .caffemodel, binary or HDF5")
    add_model_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.runtime.log import log
    from demitasse.runtime.solver_loop import Scores, average_scores

    net = open_model(arguments, "TEST")
    load_all_weights(net, arguments.weights)
    log.info(f"Running for {arguments.iterations} iterations.")

    def score(batch: int) -> tuple[float, Scores]:
        outputs = net.forward()
        for line in Scores(outputs, {}).lines():
            log.info(f"Batch {batch}, {line}")
        return net._store.loss(), Scores(outputs, net.blob_loss_weights)

    loss, scores = average_scores(map(score, range(arguments.iterations)))
    log.info(f"Loss: {loss:g}")
    for line in scores.lines():
        log.info(line)
