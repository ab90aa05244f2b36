"""OpenCV's backends, targets and thread count, as options for the compiler."""

import sys
import warnings

from demitasse.compiler.options import Options, choose_options
from demitasse.runtime import machine
from demitasse.support.errors import Error

_BACKENDS = ("DEFAULT", "HALIDE", "INFERENCE_ENGINE", "OPENCV", "VKCOM", "CUDA", "WEBNN", "TIMVX", "CANN")
_TARGETS = ("CPU", "OPENCL", "OPENCL_FP16", "MYRIAD", "VULKAN", "FPGA", "CUDA", "CUDA_FP16", "HDDL", "NPU", "CPU_FP16")

CONSTANTS = {f"DNN_BACKEND_{name}": number for number, name in enumerate(_BACKENDS)}
CONSTANTS |= {f"DNN_TARGET_{name}": number for number, name in enumerate(_TARGETS)}


def options_for(target: int) -> Options:
    """As in OpenCV, a target that is not there means the CPU."""
    threads = machine.thread_count(None)
    if cv2 := sys.modules.get("cv2"):
        threads = min(threads, max(cv2.getNumThreads(), 1))
    if target in (CONSTANTS["DNN_TARGET_CUDA"], CONSTANTS["DNN_TARGET_CUDA_FP16"]):
        try:
            options = choose_options(threads=threads, device="cuda")
            options.platform.check("DNN_TARGET_CUDA")
            return options
        except Error as error:
            warnings.warn(f"{error}; running on the CPU", stacklevel=4)
    return choose_options(threads=threads)
