"""describe the processor that nets will run on

examples:
  demitasse device_query
"""

import argparse

from demitasse.commands.caffe_flags import add_caffe_flags, apply_caffe_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_caffe_flags(parser)


def execute(arguments: argparse.Namespace) -> None:
    from demitasse.compiler.options import choose_options
    from demitasse.runtime.log import log

    apply_caffe_flags(arguments)
    options = choose_options()
    target = options.target
    facts = {
        "Device": f"CPU ({target.machine})",
        "Target": f"{target.name}, {target.lanes} floats to a vector",
        "Threads": options.threads,
        "Second-level cache": f"{target.l2_bytes // 1024} KiB",
    }
    for name, fact in facts.items():
        log.info(f"{name + ':':30} {fact}")
