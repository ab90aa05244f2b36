"""The instruction sets that code is generated for. They differ only by this table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from demitasse.support.errors import Error, listed, quoted, suggestion

LINE_FLOATS = 16  # a cache line


@dataclass(frozen=True)
class Target:
    name: str
    machine: str
    lanes: int  # floats in a vector
    registers: int  # vectors that a register tile may use
    features: tuple[str, ...] = ()  # what the processor must have, as compilers spell it
    spellings: Mapping[str, str] = field(default_factory=dict, compare=False)  # see templates/c/vectors.j2
    l2_bytes: int = 512 * 1024
    bandwidth: int = 4  # bytes of weights that reach a core in a cycle, with every core reading
    precision: str = "fp32"  # of the factors in convolutions and matrix products; sums are always fp32
    multiprocessors: int = 0
    has_adders: bool = False  # beside its multipliers, with the registers and instructions to keep both busy
    pair_feature: str = ""  # what the spelling of `dot_pairs` needs

    @property
    def is_gpu(self) -> bool:
        return self.machine == "cuda"

    @property
    def generation(self) -> int:
        """Of a GPU: 90 for sm_90."""
        return int(self.name.removeprefix("sm_")) if self.is_gpu else 0

    @property
    def has_warpgroups(self) -> bool:
        return self.generation == 90

    @property
    def splits_floats(self) -> bool:
        """Whether fp32 products are formed from three in tf32. Only a data centre's GPUs are faster that way."""
        return self.precision == "fp32" and self.generation in (80, 90, 100)

    @property
    def precisions(self) -> tuple[str, ...]:
        has_tensor_cores = self.generation >= 80
        return ("fp32", "tf32", "fp16", "bf16") if has_tensor_cores else ("fp32",) if self.is_gpu else ("fp32", "bf16")

    @property
    def multiplies_pairs(self) -> bool:
        """Whether two products of bfloat16s take one instruction."""
        return self.pair_feature in self.features


_AVX = {
    "count_lanes": "r = __builtin_popcount(n)",
    "multiply_add": '__asm__("vfmadd231ps %2, %1, %0" : "+v"(r) : "v"(a), "v"(b))',
    "multiply_add_from": '__asm__("vfmadd231ps %2, %1, %0" : "+v"(r) : "v"(a), "m"(*(const loose *)p))',
    "prefetch_to_write": '__asm__ volatile("prefetchw %0" : : "m"(*p))',
    "sqrt": '__asm__("vsqrtps %1, %0" : "=v"(r) : "v"(a))',
    "max": '__asm__("vmaxps %2, %1, %0" : "=v"(r) : "v"(b), "v"(a))',
    "min": '__asm__("vminps %2, %1, %0" : "=v"(r) : "v"(b), "v"(a))',
}
_AVX2 = _AVX | {
    "new_sum": '__asm__ volatile("vxorps %x0, %x0, %x0" : "=x"(r))',
    "load_part": '__asm__("vmaskmovps %1, %2, %0" : "=x"(r) : "m"(*(const loose *)p), "x"(LANE < (int)n))',
    "nonzero_lanes": '__asm__("vmovmskps %1, %0" : "=r"(r) : "x"(a != 0))',
}
_AVX512 = _AVX | {
    "load_part": '__asm__("vmovups %1, %0%{%2%}%{z%}" : "=v"(r) : "m"(*(const loose *)p), "Yk"((short)((1 << n) - 1)))',
    "store_part": '__asm__("vmovups %1, %0%{%2%}" : "+m"(*(loose *)p) : "v"(a), "Yk"((short)((1 << n) - 1)))',
    "compress": '__asm__("vcompressps %1, %0%{%2%}%{z%}" : "=v"(r) : "v"(a), "Yk"((short)n))',
    "dot_pairs": '__asm__("vdpbf16ps %2, %1, %0" : "+v"(r) : "v"(a), "v"(b))',
    "nonzero_lanes": 'unsigned short k; __asm__("vcmpneqps %1, %2, %0" : "=k"(k) : "v"(a), "v"(splat(0))); r = k',
}
_SSE = {
    "sqrt": '__asm__("sqrtps %1, %0" : "=x"(r) : "x"(a))',
    "max": "r = __builtin_ia32_maxps(b, a)",
    "min": "r = __builtin_ia32_minps(b, a)",
    "nonzero_lanes": "r = __builtin_ia32_movmskps((vec)(a != 0))",
}
_NEON = {"sqrt": '__asm__("fsqrt %0.4s, %1.4s" : "=w"(r) : "w"(a))'}

# Best first. Without fused multiply-add, a product needs a register of its own.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "x86-64-v4",
            "x86_64",
            16,
            32,
            ("avx2", "fma", "avx512f", "avx512vl", "avx512dq"),
            _AVX512,
            1024 * 1024,
            bandwidth=7,
            pair_feature="avx512bf16",
        ),
        Target("x86-64-v3", "x86_64", 8, 16, ("avx2", "fma"), _AVX2),
        Target("x86-64", "x86_64", 4, 15, (), _SSE, 256 * 1024),
        Target("aarch64", "aarch64", 4, 32, (), _NEON),
    )
}
# Where the CPUID instruction reports each feature, for an exported library: leaf, subleaf, register and bit.
CPUID = {
    "fma": (1, 0, "c", 12),
    "avx2": (7, 0, "b", 5),
    "avx512f": (7, 0, "b", 16),
    "avx512bf16": (7, 1, "a", 5),
    "avx512dq": (7, 0, "b", 17),
    "avx512vl": (7, 0, "b", 31),
}
_ALIASES = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "x86-64-v2": "x86-64", "neon": "aarch64", "arm64": "aarch64"}


_MULTIPROCESSORS = {"sm_75": 40, "sm_80": 108, "sm_90": 132}  # of the usual card: T4, A100, H100


def gpu_target(name: str, multiprocessors: int | None = None) -> Target:
    return Target(name, "cuda", 1, 255, multiprocessors=multiprocessors or _MULTIPROCESSORS.get(name, 84))


def named_target(name: str) -> Target:
    if re.fullmatch("sm_[0-9]{2,3}", name):
        return gpu_target(name)
    if (canonical := _ALIASES.get(name, name)) not in TARGETS:
        known = ["native", *TARGETS, *_MULTIPROCESSORS]
        raise Error(f"unknown target {quoted(name)}{suggestion(name, known) or '; choose from ' + listed(known)}")
    return TARGETS[canonical]


def best_target(machine: str, features: frozenset[str]) -> Target:
    for target in TARGETS.values():
        if target.machine == machine and features.issuperset(target.features):
            return target
    return Target("baseline", machine, 4, 15)
