"""The plan file. docs/plans.md describes its format."""

import dataclasses
import hashlib
import json
import mmap
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from demitasse.protos.matching import Slots
from demitasse.runtime.native import Array
from demitasse.runtime.plan import CONVENTIONS, Plan, Platform
from demitasse.runtime.program import ALIGNMENT, Buffer, Count, Program, Step
from demitasse.runtime.session import pack
from demitasse.support import sizes
from demitasse.support.errors import Error
from demitasse.support.files import StrPath, reading, replacing

MAGIC = b"DEMIPLAN"
VERSION = 1
_PREFIX = struct.Struct("<8sIIQQ32s")  # magic, version, bytes of header, of code and of arrays, checksum
_PAGE = 4096
# The names of these classes and of their fields, and the fields' defaults, are the format: add to them, never change.
_RECORDS = {kind.__name__: kind for kind in (Buffer, Count, sizes.Guard, Plan, Platform, Program, Slots, Step)}
# Fields that a plan runs correctly without. Their names are written with a mark, which tells a release that does not
# know one to skip it. So none may hold a new kind of record.
_SKIPPABLE = {Plan: ("caffe_bytes", "name"), Step: ("after", "starts_early")}
_MARK = "?"


@dataclass(frozen=True)
class Stored:
    """A plan compiled without weights has neither `prepared` nor `parameters`."""

    plan: Plan
    prepared: Mapping[str, Array] | None
    state: Mapping[str, Array]
    fallbacks: tuple[Plan, ...] = ()  # for processors that cannot run `plan`, best first
    parameters: Mapping[str, Array] | None = None  # instead of `prepared`, which each level would lay out its own way

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.plan, *self.fallbacks

    def best_here(self) -> Plan:
        """The least demanding, if none can run."""
        return next((plan for plan in self.plans[:-1] if not plan.platform.obstacle()), self.plans[-1])


class _TooNew(Exception):
    """The header names something that only a later version has."""


def _tuples(data: Any) -> Any:
    return tuple(map(_tuples, data)) if isinstance(data, list) else data


@cache
def _defaults(record: str) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(_RECORDS[record])}


def _encode_header(header: dict[str, Any]) -> tuple[bytes, bytes]:
    """Two lines of JSON (the atoms that sizes are made of, then the header), and the machine code that it refers to."""
    codec, code = sizes.SizeCodec(), bytearray()

    def encode(thing: Any) -> Any:
        if isinstance(thing, sizes.Expr):
            return {"Size": codec.encode(thing)}
        if isinstance(thing, bytes):
            code.extend(thing)
            return {"Code": [len(code) - len(thing), len(code)]}
        # Defaults are left out, so a plan that uses nothing new still opens in earlier versions.
        kind, skippable = type(thing).__name__, _SKIPPABLE.get(type(thing), ())
        return {"is": kind} | {
            name + _MARK * (name in skippable): item
            for name, default in _defaults(kind).items()
            if (item := getattr(thing, name)) != default
        }

    body = json.dumps(header, default=encode, separators=(",", ":"))
    return zlib.compress(f"{json.dumps(codec.atoms)}\n{body}".encode(), 1), bytes(code)


def _decode_header(text: bytes, code: bytes) -> Any:
    atoms, body = zlib.decompress(text).split(b"\n")
    codec = sizes.SizeCodec(json.loads(atoms))

    def decode(record: dict[str, Any]) -> Any:
        if "Size" in record:
            return codec.decode(record["Size"])
        if "Code" in record:
            return code[slice(*record["Code"])]
        if (name := record.pop("is", None)) is None:
            return record
        if name not in _RECORDS:
            raise _TooNew(name)
        fields, known = {}, _defaults(name)
        for key, item in record.items():
            if (field := key.removesuffix(_MARK)) in known:
                fields[field] = _tuples(item)
            elif field == key:
                raise _TooNew(f"{name}.{field}")
        if name == "Plan" and record.get("convention", 1) not in CONVENTIONS:
            raise _TooNew(f"calling convention {record['convention']}")
        return _RECORDS[name](**fields)

    return json.loads(body, object_hook=decode)


def _checksum(front: bytes, arrays: mmap.mmap, start: int) -> bytes:
    """SHA-256 of the header and code, and of a sum for each page of the arrays: that much runs at memory speed."""
    pages = np.frombuffer(arrays, "<u8", offset=start).reshape(-1, _PAGE // 8)
    return hashlib.sha256(front + pages.sum(axis=1).astype("<u8").tobytes()).digest()


def write_plan(path: StrPath, stored: Stored) -> None:
    constants = {name: array for plan in stored.plans for name, array in plan.constants.items()}
    given = {
        "constants": constants,
        "state": stored.state,
        "prepared": stored.prepared,
        "parameters": stored.parameters,
    }
    groups = {group: arrays for group, arrays in given.items() if arrays is not None}
    header = {
        "plans": [dataclasses.replace(plan, constants={}) for plan in stored.plans],
        "arrays": {group: [(name, array.shape) for name, array in arrays.items()] for group, arrays in groups.items()},
    }
    text, code = _encode_header(header)
    code += bytes(-(_PREFIX.size + len(text) + len(code)) % _PAGE)
    with replacing(path, durable=False) as file:
        file.write(bytes(_PREFIX.size) + text + code)
        start = file.tell()
        for arrays in groups.values():
            for array in arrays.values():
                file.write(np.ascontiguousarray(array, np.float32).reshape(-1).data)
                file.write(bytes(-file.tell() % ALIGNMENT))
        file.write(bytes(-file.tell() % _PAGE))
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            prefix = (MAGIC, VERSION, len(text), len(code), len(mapped) - start, _checksum(text + code, mapped, start))
        file.seek(0)
        file.write(_PREFIX.pack(*prefix))


def is_plan(path: StrPath) -> bool:
    with reading(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def read_plan(path: StrPath) -> Stored:
    """Checks the whole file and maps its arrays. It loads none of the machine code."""
    with reading(path) as file:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise Error(f"{path}: this is not a plan; `demitasse compile` makes one from a prototxt")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _, version, text_bytes, code_bytes, array_bytes, checksum = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
    if version > VERSION:
        raise Error(
            f"{path}: it has plan format {version}, and this demitasse reads up to {VERSION}; upgrade demitasse"
        )
    start = _PREFIX.size + text_bytes + code_bytes
    if len(mapped) != start + array_bytes:
        raise Error(
            f"{path}: the plan is cut short or damaged: it has {len(mapped):,} of {start + array_bytes:,} bytes"
        )
    front = mapped[_PREFIX.size : start]
    if version < 1 or array_bytes % _PAGE or _checksum(front, mapped, start) != checksum:
        raise Error(f"{path}: the plan is damaged: its checksum does not match")
    try:
        return _unpack(_decode_header(front[:text_bytes], front[text_bytes:]), mapped, start)
    except _TooNew as novelty:
        raise Error(f"{path}: it uses {novelty}, which this demitasse does not know; upgrade demitasse") from None
    except (zlib.error, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Error(f"{path}: the plan's header is damaged: {error}") from None


def _unpack(header: dict[str, Any], mapped: mmap.mmap, start: int) -> Stored:
    shapes = {f"{group} {name}": tuple(shape) for group, arrays in header["arrays"].items() for name, shape in arrays}
    groups: dict[str, dict[str, Array]] = {group: {} for group in header["arrays"]}
    for key, array in pack(shapes, np.frombuffer(mapped, np.float32, offset=start))[0].items():
        group, _, name = key.partition(" ")
        groups[group][name] = array
    plan, *fallbacks = (dataclasses.replace(plan, constants=groups["constants"]) for plan in header["plans"])
    state = {name: array.copy() for name, array in groups["state"].items()}
    return Stored(plan, groups.get("prepared"), state, tuple(fallbacks), groups.get("parameters"))
