"""Building CUDA source for the CPU."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from demitasse.codegen.cache import Cache

HERE = Path(__file__).parent
_FILES = b"".join((HERE / name).read_bytes() for name in ("compiler.py", "device.h", "threads.cpp"))
IDENTITY = f"emulator {hashlib.sha256(_FILES).hexdigest()}"

_ASM = re.compile(r'asm(?: volatile)?\("(?P<instruction>[^ ;"]*)(?P<places>[^"]*)"(?P<operands>[^;]*)\);')
_OPERAND = re.compile(r'"[=+]?[rfl]"\(([\w\[\].]+(?:\(\w+\))?)\)')


def _as_call(statement):
    """Inline PTX becomes a call of the function named after the instruction, on its operands in PTX's order."""
    operands = _OPERAND.findall(statement["operands"])
    ordered = [
        operands[int(number)] if mark else number for mark, number in re.findall(r"(%?)(\d+)", statement["places"])
    ]
    return f"{re.sub('[.:]+', '_', statement['instruction']) or 'nothing'}({', '.join(ordered)});"


def _compile(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-O1", "-fPIC", "-shared", "-w", "-xc++", "-", "-o", f"{folder}/out.so", *flags]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        return Path(folder, "out.so").read_bytes()


def build(source):
    entry = 'extern "C" void enter(const void *table) { kernel(*(const Table *)table); }\n'
    text = (HERE / "device.h").read_text() + _ASM.sub(_as_call, source) + entry
    return _compile(text, "-nostdlib", "-fno-strict-aliasing", "-fno-exceptions", "-fno-threadsafe-statics", "-fwrapv")


@cache
def scheduler():
    if not (library := Cache().get(IDENTITY)):
        Cache().put(IDENTITY, library := _compile((HERE / "threads.cpp").read_text(), "-U_FORTIFY_SOURCE", "-lm"))
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(library)
        loaded = ctypes.PyDLL(file.name, ctypes.RTLD_GLOBAL)  # keeps the GIL, as there is one set of fibers
    loaded.launch.restype = ctypes.c_char_p
    return loaded
