"""describe the processor, or the GPUs, that nets will run on

examples:
  demitasse device_query
  demitasse device_query -gpu all
"""

import argparse

from demitasse.commands.caffe_flags import add_caffe_flags, apply_caffe_flags, named_gpus

_GPU_FACTS = {
    "Major revision number": "major",
    "Minor revision number": "minor",
    "Total global memory": "totalGlobalMem",
    "Total shared memory per block": "sharedMemPerBlock",
    "Total registers per block": "regsPerBlock",
    "Warp size": "warpSize",
    "Maximum threads per block": "maxThreadsPerBlock",
    "Number of multiprocessors": "multiProcessorCount",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_caffe_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.compiler.options import choose_options
    from demitasse.runtime.gpu import open_gpu
    from demitasse.runtime.log import log

    apply_caffe_flags(arguments)
    options = choose_options()
    target = options.target
    processor = {
        "Device": f"CPU ({target.machine})",
        "Target": f"{target.name}, {target.lanes} floats to a vector",
        "Threads": options.threads,
        "Second-level cache": f"{target.l2_bytes // 1024} KiB",
    }
    gpus = [
        {"Device id": gpu.index, "Name": gpu.properties["name"].decode(), "Target": gpu.target}
        | {name: gpu.properties[key] for name, key in _GPU_FACTS.items()}
        for gpu in map(open_gpu, named_gpus(arguments))
    ]
    for facts in gpus or [processor]:
        for name, fact in facts.items():
            log.info(f"{name + ':':30} {fact}")
