"""time a net's forward and backward passes, layer by layer, as `caffe time` does

examples:
  demitasse time -model train_val.prototxt -iterations 20
  demitasse time -model deploy.prototxt -weights net.caffemodel -phase TEST

The totals are of the fused programs that training runs. A kernel that does several layers' work counts towards the
first of them, and a layer's backward time is what it adds to its forward time.

After Caffe's log comes a table of the kernels, on standard output: those of the forward pass if the net has nothing to
learn from or the phase is TEST, and else those of both passes. "% of roof" compares each with this machine's measured
arithmetic and bandwidth. Zeros that a kernel skips count as work done, so it can pass 100.
"""

import argparse

from demitasse.commands.caffe_flags import add_model_flags, load_all_weights, open_model


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--phase", type=str.upper, choices=["TRAIN", "TEST"], default="TRAIN", help="default: TRAIN")
    parser.add_argument("--weights", metavar="FILE", help="a .caffemodel; by default the fillers' values")
    add_model_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.caffe.profile import profile_table
    from demitasse.caffe.roofline import measure_roofline
    from demitasse.caffe.timing import time_passes
    from demitasse.runtime.log import log

    net, count = open_model(arguments, arguments.phase), arguments.iterations
    if arguments.weights:
        load_all_weights(net, arguments.weights)
    log.info("*** Benchmark begins ***")
    log.info(f"Testing for {count} iterations.")
    forward, both = (time_passes(net._engine, count, backward) for backward in (False, True))
    log.info("Average time per layer: ")
    for name in net.layer_dict:
        log.info(f"{name:>10}\tforward: {1e3 * forward.layers[name]:g} ms.")
        log.info(f"{name:>10}\tbackward: {1e3 * max(both.layers[name] - forward.layers[name], 0):g} ms.")
    log.info(f"Average Forward pass: {1e3 * forward.whole:g} ms.")
    log.info(f"Average Backward pass: {1e3 * max(both.whole - forward.whole, 0):g} ms.")
    log.info(f"Average Forward-Backward: {1e3 * both.whole:g} ms.")
    log.info(f"Total Time: {1e3 * both.whole * count:g} ms.")
    log.info("*** Benchmark ends ***")

    options, learns = net._engine.compiler.options, arguments.phase == "TRAIN" and any(net._store.loss_weights.values())
    roofline = None if options.target.is_gpu else measure_roofline(options.target, options.threads)
    if roofline:
        fastest, slowest = (roofline.bandwidths[end] / 1e9 for end in (0, -1))
        print(f"Roof: {roofline.operations / 1e9:.0f} GFLOP/s; from {fastest:.0f} down to {slowest:.0f} GB/s")
    print(profile_table((both if learns else forward).kernels, roofline))
