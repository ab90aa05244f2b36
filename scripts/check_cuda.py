"""Compile nets for GPUs with NVRTC, which needs no GPU, and fail if any kernel spills registers.

python scripts/check_cuda.py deploy.prototxt ...     # inference, in every precision
python scripts/check_cuda.py --quick deploy.prototxt  # sm_90 in fp32 only
python scripts/check_cuda.py --train train.prototxt   # a training step
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor

import demitasse
from demitasse.caffe.training_plan import training_plan
from demitasse.codegen.nvrtc import Nvrtc
from demitasse.compiler.definition import define
from demitasse.compiler.lowering import lower
from demitasse.compiler.options import choose_options
from demitasse.compiler.parameters import Parameters
from demitasse.compiler.training import Training
from demitasse.protos.schema import message_class
from demitasse.protos.text import read_net
from demitasse.runtime.machine import usable_cores
from demitasse.runtime.plan import Plan


def step_plan(path: str, target: str, precision: str) -> Plan:
    """The net takes its data through Input layers."""
    net, parameters = define(read_net(path), "TRAIN"), Parameters()
    lower(net, parameters, net.input_shapes({}), net.results)
    training = Training(net, parameters, message_class("caffe.SolverParameter")(momentum=0.9, weight_decay=1e-4))
    return training_plan(training, net.input_shapes({}), choose_options(target, precision=precision))[0]


def usage(target: str, source: str) -> tuple[int, int]:
    """Registers for each thread, and bytes spilled."""
    log = Nvrtc(target).build_with_log(source)[1]
    (registers,), spills = re.findall(r"Used (\d+) registers", log), re.findall(r"(\d+) bytes spill stores", log)
    return int(registers), sum(map(int, spills))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--train", action="store_true")
    arguments = parser.parse_args()
    settings = [("sm_90", "fp32"), ("sm_80", "fp32"), ("sm_90", "tf32"), ("sm_90", "fp16"), ("sm_80", "bf16")]
    seen: dict[tuple[str, str], tuple[int, int]] = {}
    for path in arguments.nets:
        kernels = set()
        for target, precision in settings[: 1 if arguments.quick else None]:
            if arguments.train:
                plan = step_plan(path, target, precision)
            else:
                plan = demitasse.compile(path, target=target, precision=precision).plan
            kernels |= {(target, source) for source in plan.sources}
        new = list(kernels - seen.keys())
        with ThreadPoolExecutor(usable_cores()) as pool:
            seen.update(zip(new, pool.map(lambda kernel: usage(*kernel), new), strict=True))
        registers, spilled = map(max, zip(*map(seen.get, kernels), (0, 0), strict=True))
        print(f"{path}: {len(kernels)} kernels, at most {registers} registers, {spilled} bytes spilled", flush=True)
    spilling = sum(spilled > 0 for _, spilled in seen.values())
    print(f"{len(seen)} kernels compiled, and {spilling} spill")
    return int(spilling > 0)


if __name__ == "__main__":
    raise SystemExit(main())
