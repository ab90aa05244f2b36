"""What this machine is and has."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from demitasse.support.errors import Error, quoted

MOST_THREADS = 256


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


@cache
def features() -> frozenset[str]:
    """Instruction set extensions that both the processor and the system support, as compilers spell them."""
    found = import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name.lower().replace("fma3", "fma") for name, present in found.items() if present)


@cache
def l2_bytes() -> int | None:
    with suppress(OSError, ValueError):
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K")) * 1024
    return None


@cache
def has_adders() -> bool:
    """Whether vectors are added by units of their own, beside those that multiply: so in AMD's Zen."""
    with suppress(OSError), open("/proc/cpuinfo") as described:
        return "AuthenticAMD" in described.read(256)
    return "AuthenticAMD" in platform.processor()


def usable_cores() -> int:
    """Those that the affinity mask and any container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def gpu_number(device: str) -> int | None:
    """Of a device named "cuda" or "cuda:N"; None for "cpu"."""
    kind, colon, number = str(device).partition(":")
    if device != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise Error(f'device {quoted(str(device))} is not supported; choose from "cpu", "cuda" and "cuda:NUMBER"')
    return None if device == "cpu" else int(number or 0)


def thread_count(asked: int | None) -> int:
    if asked is None:
        setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        asked = int(setting) if setting.isdecimal() and int(setting) else usable_cores()
    if not isinstance(asked, int) or asked < 1:
        raise Error(f"threads is {asked!r} but must be a whole number, at least 1")
    return min(asked, MOST_THREADS)
